// A model that can be imported again and again, each time under other assumptions about its inputs.
//
// Graphs have static ranks and take axes as attributes, while a model may compute those from its inputs. An import
// therefore may specialise on a size or a small integer input, and says so in guards. An engine keeps one graph for
// each combination that it has met, and imports another when no guards hold.
#pragma once

#include <map>

#include "graph/graph.h"

namespace camshaft {

/// An input or output as the model declares it. Declared names prove nothing.
struct Declaration {
  std::string name;
  DType dtype = DType::f32;
  bool has_rank = true;
  Ints sizes;                           ///< `varying_size` where none is fixed
  std::vector<std::string> size_names;  ///< empty strings where there is none
  DType item_dtype = DType::f32;        ///< of a container's tensors
  bool has_default = false;             ///< an input that callers may leave out
};

/// What is known of one input when importing.
struct InputSample {
  bool omitted = false;        ///< Its default applies. It is then not an input of the graph.
  std::optional<Shape> shape;  ///< Empty if unknown.
  /// Reads the values to the host. Empty if unknown, as when building.
  std::function<Tensor()> read;
};

/// A graph, and the inputs that it is right for.
struct Variant {
  /// Its inputs are the model's, in order, without the omitted ones. Their ranks are guards. So is a symbol that
  /// appears more than once: sizes that are declared under one name are assumed equal until a sample shows otherwise.
  std::shared_ptr<Graph> graph;
  Dims size_guards;                            ///< Expressions in the inputs' symbols, each of which must be zero.
  std::map<std::string, Tensor> value_guards;  ///< Inputs, by name, that must have exactly these values.
};

class ModelSource {
 public:
  virtual ~ModelSource() = default;

  virtual const std::vector<Declaration>& inputs() const = 0;
  virtual const std::vector<Declaration>& outputs() const = 0;
  virtual std::map<std::string, std::string> metadata() const = 0;
  /// Every node, as the origins of a graph's nodes name it.
  virtual std::vector<Origin> nodes() const = 0;
  /// Every parameter, under a unique name, whether or not a given variant uses it. Variants share these objects.
  virtual const std::vector<std::shared_ptr<Weight>>& weights() const = 0;

  /// `samples` has an entry for each input. Returns nothing if the graph hangs on something that they leave unknown.
  virtual std::optional<Variant> import(const std::vector<InputSample>& samples) const = 0;

  /// Names the format, so that an engine file can find the reader for `serialize`'s bytes.
  virtual std::string_view format_name() const = 0;
  /// The model without its weights' values.
  virtual std::string serialize() const = 0;
};

}  // namespace camshaft
