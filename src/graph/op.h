// What a node computes. Each kind is a plain struct in ops.h; `Op` holds any one of them.
#pragma once

#include <variant>

#include "graph/type.h"

namespace camshaft {

class Graph;
class Inference;
class Weight;

/// What passes need to know about a kind of node, so that they keep no lists of kinds.
enum class OpClass : uint8_t {
  source,       ///< Has no inputs.
  elementwise,  ///< Each result depends on the same place in each input, after broadcasting.
  view,         ///< Only changes how its one input is addressed.
  movement,     ///< Copies elements without looking at them.
  row_wise,     ///< Combines elements along some axes of one input.
  heavy,        ///< Products and windows.
  control,      ///< Runs subgraphs.
  other,
};

struct OpInfo {
  std::string_view name;  ///< As stored in engine files, so it never changes.
  OpClass op_class;
};

/// An attribute whose type is an enumeration of one byte. Files store its name.
struct EnumField {
  uint8_t* value;
  std::span<const std::string_view> names;
};

/// An attribute of an op. Printing, comparing, copying and storing all follow from these.
struct Field {
  std::string_view name;
  std::variant<bool*, int*, int64_t*, double*, EnumField, std::string*, Ints*, Dim*, Dims*, Types*, Tensor*,
               std::shared_ptr<Weight>*, std::shared_ptr<Graph>*>
      place;
};

class Fields {
 public:
  template <class T>
  void operator()(std::string_view name, T& value) {
    if constexpr (std::is_enum_v<T>)
      list.push_back({name, EnumField{reinterpret_cast<uint8_t*>(&value), enum_names(value)}});
    else
      list.push_back({name, &value});
  }
  std::vector<Field> list;
};

class Op {
 public:
  template <class T>
    requires requires { T::info; } && (!std::is_same_v<T, Op>)
  Op(T op) : held_(std::make_shared<Holder<T>>(std::move(op))) {}  // NOLINT(google-explicit-constructor)

  /// The kind of this name, with default attributes. Throws if there is none.
  static Op named(std::string_view name);

  const OpInfo& info() const { return held_->info(); }
  /// The op as a `T`, or null if it is of another kind.
  template <class T>
  const T* as() const {
    return &info() == &T::info ? &static_cast<const Holder<T>*>(held_.get())->op : nullptr;
  }

  /// The attributes, for reading only.
  std::vector<Field> fields() const { return held_->fields(); }
  /// The attributes, for changing. Copies of this `Op` keep theirs.
  std::vector<Field> mutable_fields();

  Types infer(Inference& inference) const { return held_->infer(inference); }
  /// Weights and subgraphs are equal only to themselves.
  bool operator==(const Op& other) const;

 private:
  struct Held {
    virtual ~Held() = default;
    virtual const OpInfo& info() const = 0;
    virtual std::vector<Field> fields() = 0;
    virtual Types infer(Inference& inference) const = 0;
    virtual std::shared_ptr<Held> clone() const = 0;
  };

  template <class T>
  struct Holder final : Held {
    explicit Holder(T held) : op(std::move(held)) {}
    const OpInfo& info() const override { return T::info; }
    std::vector<Field> fields() override {
      Fields collected;
      op.fields(collected);
      return std::move(collected.list);
    }
    Types infer(Inference& inference) const override { return op.infer(inference); }
    std::shared_ptr<Held> clone() const override { return std::make_shared<Holder>(op); }
    T op;
  };

  std::shared_ptr<Held> held_;
};

/// Such as "softmax" or "transpose{order=[1, 0]}".
std::string to_string(const Op& op);

}  // namespace camshaft
