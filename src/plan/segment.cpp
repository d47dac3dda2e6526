#include "plan/segment.h"

#include <algorithm>

namespace camshaft {
namespace {

constexpr size_t max_bindings = 64;

void collect_symbols(const Operand& operand, Dims& symbols) {
  for (const Dim& size : operand.shape) collect_symbols(size, symbols);
  for (const Dim& stride : operand.strides) collect_symbols(stride, symbols);
  collect_symbols(operand.offset, symbols);
}

}  // namespace

Segment::Segment(Stream& stream, std::vector<const PlannedStep*> steps) : stream_(stream), steps_(std::move(steps)) {
  for (const PlannedStep* planned : steps_) {
    const Step& step = planned->step;
    for (const auto* list : {&step.inputs, &step.prologue.operands, &step.epilogue.operands, &step.outputs}) {
      for (const Operand& operand : *list) collect_symbols(operand, symbols_);
    }
    if (step.anchor == nullptr) continue;
    for (const Dim& symbol : symbols_used(*step.anchor)) collect_symbols(symbol, symbols_);
  }
}

void Segment::run(const SizeValues& sizes, Workspace& workspace, uint64_t random_seed, bool follows_others) {
  Binding& binding = binding_for(sizes);
  for (const auto& [buffer, bytes] : binding.buffer_bytes) workspace.reserve(buffer, bytes, follows_others);
  workspace.reserve_scratch(binding.scratch_bytes);
  if (binding.sequence) binding.sequence->run(workspace.frame(random_seed));
}

Segment::Binding& Segment::binding_for(const SizeValues& sizes) {
  const auto found = std::ranges::find_if(bindings_, [&](const Binding& binding) {
    return std::ranges::equal(binding.values, symbols_,
                              [&](int64_t value, const Dim& symbol) { return value == symbol.evaluate(sizes); });
  });
  if (found != bindings_.end())
    bindings_.splice(bindings_.begin(), bindings_, found);
  else
    bindings_.push_front(bind(sizes));
  if (bindings_.size() > max_bindings) bindings_.pop_back();
  return bindings_.front();
}

Segment::Binding Segment::bind(const SizeValues& sizes) const {
  Binding binding{.values = evaluate(symbols_, sizes)};
  std::vector<Launch*> launches;
  for (const PlannedStep* planned : steps_) {
    bool is_empty = true;
    for (const Operand& output : planned->step.outputs) {
      const int64_t count = element_count(evaluate(output.shape, sizes));
      binding.buffer_bytes.emplace_back(output.buffer, count * size_of(output.dtype));
      is_empty = is_empty && count == 0;
    }
    if (is_empty) continue;
    launches.push_back(binding.launches.emplace_back(planned->choice_for(sizes).kernel->bind(sizes)).get());
  }
  std::ranges::sort(binding.buffer_bytes, std::greater(), &std::pair<int, size_t>::second);
  if (!launches.empty()) binding.sequence = stream_.sequence(std::move(launches));
  for (const auto& launch : binding.launches)
    binding.scratch_bytes = std::max(binding.scratch_bytes, launch->scratch_bytes());
  return binding;
}

}  // namespace camshaft
