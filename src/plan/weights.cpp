#include "plan/weights.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "graph/weight.h"
#include "plan/hash.h"
#include "reference/evaluate.h"

namespace camshaft {
namespace {

class WeightEvaluator {
 public:
  Tensor get(Value value, DType dtype) {
    const Node& node = value.node();
    if (const auto* parameter = node.as<Parameter>()) return parameter->weight->read_stored().cast(dtype);
    if (const auto* constant = node.as<Constant>()) return constant->value.cast(dtype);
    // Conversion commutes with movement, so weights that are stored narrow need never be widened.
    const bool moves = node.op_class() == OpClass::view || node.as<Concat>() != nullptr;
    if (!moves && results_.contains(&node)) return results_[&node][value.index()].cast(dtype);
    Tensors inputs;
    for (const Value input : node.inputs) inputs.push_back(get(input, moves ? dtype : input.dtype()));
    Evaluation evaluation;
    const Tensors results = evaluate(node, inputs, evaluation);
    if (!moves) results_[&node] = results;
    return results[value.index()].cast(dtype);
  }

 private:
  std::unordered_map<const Node*, Tensors> results_;
};

bool holds_exactly(DType wide, DType narrow) { return wide == narrow || (wide == DType::f32 && is_half(narrow)); }

/// The order of a view's axes in memory, if it covers all `count` elements of its buffer exactly once.
std::optional<Ints> memory_order(const WeightView& view, int64_t count) {
  Ints order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t axis) { return view.strides[axis]; });
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (view.shape[*axis] != 1 && view.strides[*axis] != stride) return std::nullopt;
    stride *= view.shape[*axis];
  }
  return view.offset == 0 && stride == count ? std::optional(order) : std::nullopt;
}

Tensor permuted(const Tensor& tensor, const Ints& order) {
  const Ints dense = dense_strides(tensor.shape());
  Shape shape;
  Ints strides;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return copy_strided(tensor, shape, strides);
}

/// Given a source of `value`'s contents, moves to it the weights that it is a lossless rearrangement of.
void move_weights(Value value, const Weight::Source& source) {
  const Node& node = value.node();
  const Shape shape = to_shape(value.shape());
  if (const auto* parameter = node.as<Parameter>()) {
    parameter->weight->move_to([source, shape, dtype = value.dtype()] { return source().reshaped(shape).cast(dtype); });
  } else if (node.as<Reshape>() != nullptr ||
             (node.as<Cast>() != nullptr && holds_exactly(value.dtype(), node.inputs[0].dtype()))) {
    move_weights(node.inputs[0], source);
  } else if (const auto* transpose = node.as<Transpose>()) {
    const Ints inverse = inverse_order(transpose->order);
    move_weights(node.inputs[0], [source, shape, inverse] { return permuted(source().reshaped(shape), inverse); });
  } else if (const auto* concat = node.as<Concat>()) {
    const Ints strides = dense_strides(shape);
    int64_t offset = 0;
    for (const Value part : node.inputs) {
      move_weights(part, [source, strides, offset, size = to_shape(part.shape())] {
        return copy_strided(source(), size, strides, offset);
      });
      offset += part.dim(concat->axis).value() * strides[concat->axis];
    }
  }
}

}  // namespace

Tensor evaluate_weight(Value value, DType dtype) { return WeightEvaluator().get(value, dtype); }

std::shared_ptr<WeightCache> make_weight_cache(std::shared_ptr<Backend> backend) {
  return std::make_shared<WeightCache>(std::move(backend));
}

std::string WeightCache::key_of(Value value) {
  if (const auto found = keys_.find(value); found != keys_.end()) return found->second;
  const Node& node = value.node();
  std::string text = format("{} {} {}", value.index(), node.op, node.types);
  if (const auto* parameter = node.as<Parameter>()) {
    text += format("#{}", numbers_.try_emplace(parameter->weight, numbers_.size()).first->second);
  } else if (const auto* constant = node.as<Constant>()) {
    const Tensor& tensor = constant->value;
    if (is_object(tensor.dtype()))
      text += to_string(tensor, tensor.count());
    else
      text += hash_text({static_cast<const char*>(tensor.data()), tensor.bytes()});
  }
  for (const Value input : node.inputs) text += key_of(input);
  return keys_[value] = hash_text(text);
}

std::shared_ptr<const void> WeightCache::to_device(size_t bytes, const std::function<void(void*)>& fill) {
  std::shared_ptr<void> memory = backend_->is_host() ? allocate_weight(bytes) : backend_->allocate(bytes);
  if (backend_->is_host()) {
    fill(memory.get());
  } else if (backend_->can_run()) {
    const std::shared_ptr<void> staging = allocate_host(bytes);
    fill(staging.get());
    const std::lock_guard lock(stream_mutex_);
    if (!stream_) stream_ = backend_->create_stream();
    stream_->upload(memory.get(), staging.get(), bytes);
    stream_->wait();
  }
  return memory;
}

std::shared_ptr<const void> WeightCache::share(Value value, const Operand& operand, const Packing& packing,
                                               const std::function<std::shared_ptr<const void>(WeightView)>& make) {
  const WeightView view{
      .shape = to_shape(operand.shape), .strides = to_shape(operand.strides), .offset = operand.offset.value()};
  std::unique_lock lock(copies_mutex_);
  std::weak_ptr<const void>& entry = copies_[format("{} {} {} {} {} {} {}", key_of(value), view.shape, view.strides,
                                                    view.offset, packing.name, packing.dtype, packing.bytes)];
  if (auto memory = entry.lock()) return memory;
  lock.unlock();
  auto memory = make(view);
  lock.lock();
  if (auto earlier = entry.lock()) return earlier;
  entry = memory;
  const auto order = memory_order(view, product(value.shape()).value());
  if (packing.unpack && order && holds_exactly(packing.dtype, value.dtype())) {
    recoveries_.push_back(
        {value, memory, [unpack = packing.unpack, shape = view.shape, order = *order](const void* packed) {
           return permuted(unpack(packed).reshaped(shape), order);
         }});
  }
  return memory;
}

std::shared_ptr<const void> WeightCache::pack(Value value, const Operand& operand, const Packing& packing) {
  return share(value, operand, packing, [&](WeightView view) {
    return to_device(packing.bytes, [&](void* packed) {
      view.tensor = evaluate_weight(value, packing.dtype);
      packing.pack(view, packed);
    });
  });
}

std::shared_ptr<const void> WeightCache::resident(Value value, DType dtype) {
  const Shape shape = to_shape(value.shape());
  const Packing as_it_is{
      .name = "dense",
      .dtype = dtype,
      .bytes = element_count(shape) * size_of(dtype),
      .pack = [](const WeightView& weight, void* to) { std::memcpy(to, weight.tensor.data(), weight.tensor.bytes()); },
      .unpack = [dtype, shape](const void* packed) { return Tensor::borrow(dtype, shape, packed); }};
  const Operand whole{.shape = value.shape(), .strides = dense_strides(value.shape())};
  if (!backend_->is_host()) return pack(value, whole, as_it_is);
  // A table of embeddings is often the largest weight, and can stay where it was read.
  return share(value, whole, as_it_is,
               [&](const WeightView&) { return exclusive_memory(evaluate_weight(value, dtype)); });
}

void WeightCache::release_originals() {
  for (const Recovery& recovery : recoveries_) {
    const std::shared_ptr<const void> memory = recovery.memory.lock();
    if (memory && backend_->is_host())
      move_weights(recovery.value, [memory, unpack = recovery.unpack] { return unpack(memory.get()); });
  }
  forget_values();
}

void WeightCache::forget_values() {
  recoveries_.clear();
  keys_.clear();
  std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace camshaft
