#include "cuda/kernel.h"

#include <algorithm>

#include "base/error.h"

namespace camshaft::cuda {
namespace {

std::mutex places_mutex;
std::map<std::string, int64_t> places;

int64_t word_value(const Word& word, int64_t value, const Frame& frame, const Fault* fault) {
  switch (word.kind) {
    case Word::Kind::buffer: return reinterpret_cast<int64_t>(address_in(frame, word.buffer)) + value;
    case Word::Kind::packed: return reinterpret_cast<int64_t>(word.packed.get());
    case Word::Kind::fault: return reinterpret_cast<int64_t>(fault);
    case Word::Kind::seed: return static_cast<int64_t>(frame.random_seed);
    default: return value;
  }
}

}  // namespace

int64_t register_place(const std::string& description) {
  const std::lock_guard lock(places_mutex);
  return places.try_emplace(description, places.size() + 1).first->second;
}

std::string place_description(int64_t place) {
  const std::lock_guard lock(places_mutex);
  const auto found = std::ranges::find(places, place, [](const auto& entry) { return entry.second; });
  return found != places.end() ? found->first : "a kernel";
}

BoundCall::BoundCall(const KernelCall& call, const SizeValues& sizes)
    : call_(&call),
      blocks_(call.geometry.blocks.evaluate(sizes)),
      argument_((call.map ? 1 : 0) + ceil_div(std::ssize(call.words) + 1, sizeof(TensorMap) / sizeof(int64_t))) {
  for (const Word& word : call.words) values_.push_back(word.value.evaluate(sizes));
  if (!call.map) return;
  values_.push_back(call.map->address.value.evaluate(sizes));
  map_sizes_ = evaluate(call.map->sizes, sizes);
  map_strides_ = evaluate(call.map->strides, sizes);
}

bool BoundCall::uses_seed() const { return std::ranges::count(call_->words, Word::Kind::seed, &Word::kind) > 0; }

bool BoundCall::update(const Frame& frame, Fault* fault) {
  bool changed = false;
  auto* words = reinterpret_cast<int64_t*>(argument_.data() + (call_->map ? 1 : 0));
  for (size_t i = 0; i < call_->words.size(); ++i) {
    const int64_t value = word_value(call_->words[i], values_[i], frame, fault);
    changed |= words[i] != value;
    words[i] = value;
  }
  if (!call_->map) return changed;
  auto* address = reinterpret_cast<void*>(word_value(call_->map->address, values_.back(), frame, fault));
  if (address == mapped_) return changed;
  encode_map(address);
  mapped_ = address;
  return true;
}

void BoundCall::encode_map(void* address) {
  const MapLayout& map = *call_->map;
  const auto* sizes = reinterpret_cast<const uint64_t*>(map_sizes_.data());
  const auto* strides = reinterpret_cast<const uint64_t*>(map_strides_.data());
  const std::array<uint32_t, 4> steps = {1, static_cast<uint32_t>(map.steps[0]), static_cast<uint32_t>(map.steps[1]),
                                         1};
  const std::array<uint32_t, 2> box = {static_cast<uint32_t>(128 / size_of(map.dtype)), map.box_rows};
  const int type = map.dtype == DType::f32 ? map_tf32 : map_u16;
  const Status status = map_sizes_.size() == 2
                            ? driver().encode_tiles(argument_.data(), type, 2, address, sizes, strides, box.data(),
                                                    steps.data(), 0, map_swizzle_128, map_promote_128, 0)
                            : driver().encode_windows(argument_.data(), type, 4, address, sizes, strides,
                                                      map.first.data(), map.last.data(), box[0], box[1], steps.data(),
                                                      0, map_swizzle_128, map_promote_128, 0);
  check(status, "describe a tensor");
}

KernelNode BoundCall::node() {
  const Geometry& geometry = call_->geometry;
  parameter_ = argument_.data();
  return {.function = call_->code->function,
          .grid = {blocks_, 1, 1},
          .block = {static_cast<unsigned>(geometry.threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(geometry.shared_bytes),
          .parameters = &parameter_};
}

std::unique_ptr<Launch> CudaKernel::bind(const SizeValues& given) const {
  for (const Operand* operand : step_.operands()) require_indexable(*operand, given);
  for (const Operand& output : step_.outputs) require_indexable(output, given);
  SizeValues sizes = given;
  sizes.set(device_.sm_count_symbol(), device_.sm_count());
  auto launch = std::make_unique<CudaLaunch>();
  for (const KernelCall& call : calls_) {
    if (const int64_t count = call.scratch_count.evaluate(sizes); count >= index_limit) {
      unsupported(
          "{} was tuned to split its sums, which here makes {} partial results, and on a GPU a tensor must have fewer "
          "than 2^31 elements: build the engine with a shape nearer this one",
          kind_of(step_), count);
    }
    if (launch->calls.emplace_back(call, sizes).is_empty()) launch->calls.pop_back();
    launch->scratch = std::max<size_t>(launch->scratch, call.scratch_bytes.evaluate(sizes));
  }
  return launch;
}

void CudaKernel::require_indexable(const Operand& operand, const SizeValues& sizes) const {
  int64_t count = 1, span = 0;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const int64_t size = operand.shape[axis].evaluate(sizes);
    count = std::min(count * std::min(size, index_limit), index_limit);
    span += (size - 1) * std::abs(operand.strides[axis].evaluate(sizes));
  }
  if (count == index_limit || (count > 0 && span >= index_limit)) {
    unsupported("{} works on a tensor of shape {}, and on a GPU a tensor must have fewer than 2^31 elements",
                kind_of(step_), evaluate(operand.shape, sizes));
  }
}

std::unique_ptr<Kernel> make_kernel(const Device& device, const Step& step, std::vector<KernelCall> calls) {
  return std::make_unique<CudaKernel>(device, step, std::move(calls));
}

}  // namespace camshaft::cuda
