// Turning a definition into a network of Camshaft's, one tensor at a time.
#pragma once

#include <set>

#include "definition.h"
#include "record.h"

namespace camshaft::tensorrt {

/// What building knows and inferring does not.
struct BuildFacts {
  /// Whether even single numbers have to stay replaceable.
  bool keeps_all_weights = false;
  /// The sizes that every profile fixes, by input; -1 for the others.
  Shapes fixed_sizes;
};

class Lowering {
 public:
  /// Without `facts` it serves only to infer types and shapes.
  Lowering(const Definition& definition, std::optional<BuildFacts> facts);

  /// Lowers whatever the tensor needs.
  net::Value value(const NetworkTensor& tensor);
  bool has_read(const Layer& layer) const { return read_.contains(&layer); }
  /// Gives the network its outputs. Returns the names of the nodes that are to stay in fp32.
  std::vector<std::string> finish();

  /// A layer's weights, in their own type. Throws unless they fill the shape.
  net::Value weights(const Layer& layer, nv::WeightsRole role, nv::Weights given, const Shape& shape);

  net::Network network;
  std::vector<WeightUse> uses;

 private:
  using Scope = std::map<const NetworkTensor*, net::Value>;

  void add_inputs();
  std::vector<net::InputSize> input_sizes(const NetworkTensor& input, const net::Value& parsed) const;
  void lower(const Layer& layer);
  void name_nodes(const Layer& layer, const net::Value& result, const net::Values& inputs);

  void lower_conditional(const Construct& conditional);
  void lower_loop(const Construct& loop);
  net::Value stand_in(const Layer& boundary);
  /// The values of tensors where those in `scope` are as it says. What that takes is forgotten afterwards.
  net::Values within(Scope scope, const std::vector<const NetworkTensor*>& tensors);

  const Definition& definition_;
  const std::optional<BuildFacts> facts_;
  std::vector<Scope> scopes_ = {{}};  // the innermost last
  std::set<const Layer*> read_, open_;
  std::map<std::string, std::pair<const void*, net::Value>> weights_;
  std::vector<net::Node> in_fp32_;
};

}  // namespace camshaft::tensorrt
