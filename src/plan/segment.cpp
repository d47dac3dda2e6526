#include "plan/segment.h"

#include <algorithm>
#include <numeric>

namespace camshaft {
namespace {

constexpr size_t max_bindings = 64;

void collect_symbols(const Operand& operand, Dims& symbols) {
  for (const Dim& size : operand.shape) collect_symbols(size, symbols);
  for (const Dim& stride : operand.strides) collect_symbols(stride, symbols);
  collect_symbols(operand.offset, symbols);
}

Dims symbols_of(const Step& step) {
  Dims symbols = step.anchor != nullptr ? symbols_used(*step.anchor) : Dims();
  for (const auto* list : {&step.inputs, &step.prologue.operands, &step.epilogue.operands, &step.outputs}) {
    for (const Operand& operand : *list) collect_symbols(operand, symbols);
  }
  return symbols;
}

}  // namespace

Segment::Segment(Stream& stream, std::vector<const PlannedStep*> steps) : stream_(stream), steps_(std::move(steps)) {
  for (const PlannedStep* planned : steps_) {
    std::vector<size_t>& places = step_symbols_.emplace_back();
    for (const Dim& symbol : symbols_of(planned->step)) {
      places.push_back(std::ranges::find(symbols_, symbol) - symbols_.begin());
      if (places.back() == symbols_.size()) symbols_.push_back(symbol);
    }
  }
  values_.resize(symbols_.size());
}

void Segment::run(const SizeValues& sizes, Workspace& workspace, uint64_t random_seed, bool follows_others) {
  Binding& binding = binding_for(sizes);
  for (const auto& [buffer, bytes] : binding.buffer_bytes) workspace.reserve(buffer, bytes, follows_others);
  workspace.reserve_scratch(binding.scratch_bytes);
  if (binding.sequence) binding.sequence->run(workspace.frame(random_seed));
}

Segment::Binding& Segment::binding_for(const SizeValues& sizes) {
  for (size_t i = 0; i < symbols_.size(); ++i) values_[i] = symbols_[i].evaluate(sizes);
  if (const auto found = std::ranges::find(bindings_, values_, &Binding::values); found != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, found);
    return bindings_.front();
  }
  // A size that few steps depend on, such as the length of a cache of keys, seldom comes again. Changing the last
  // binding is then far cheaper than making another.
  std::vector<size_t> places = bindings_.empty() ? std::vector<size_t>() : stale_steps(bindings_.front());
  if (bindings_.empty() || 2 * places.size() >= steps_.size()) {
    places.resize(steps_.size());
    std::iota(places.begin(), places.end(), 0);
    if (bindings_.size() == max_bindings) bindings_.pop_back();
    bindings_.emplace_front().launches.resize(steps_.size());
  }
  try {
    bind(bindings_.front(), places, sizes);
  } catch (...) {
    bindings_.pop_front();
    throw;
  }
  return bindings_.front();
}

std::vector<size_t> Segment::stale_steps(const Binding& binding) const {
  const auto has_changed = [&](size_t symbol) { return binding.values[symbol] != values_[symbol]; };
  std::vector<size_t> places;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (std::ranges::any_of(step_symbols_[i], has_changed) || std::ranges::binary_search(binding.altered, i))
      places.push_back(i);
  }
  return places;
}

void Segment::bind(Binding& binding, const std::vector<size_t>& places, const SizeValues& sizes) const {
  binding.values = values_;
  const auto exists = [](const auto& launch) { return launch != nullptr; };
  for (const size_t place : places) {
    std::unique_ptr<Launch> launch = bind_step(binding, *steps_[place], sizes);
    std::unique_ptr<Launch>& old = binding.launches[place];
    if (binding.sequence && (launch || old)) {
      const size_t index = std::count_if(binding.launches.data(), &old, exists);
      if (!launch || !old || !binding.sequence->replace(index, launch.get())) binding.sequence = nullptr;
    }
    old = std::move(launch);
  }
  if (!binding.sequence) make_sequence(binding);
  for (const auto& launch : binding.launches) {
    if (launch) binding.scratch_bytes = std::max(binding.scratch_bytes, launch->scratch_bytes());
  }
}

void Segment::make_sequence(Binding& binding) const {
  std::ranges::sort(binding.buffer_bytes, std::greater(), &std::pair<int, size_t>::second);
  std::vector<Launch*> launches;
  std::vector<size_t> own_scratch;
  for (const auto& launch : binding.launches) {
    if (launch) launches.push_back(launch.get());
    own_scratch.push_back(launch ? launch->scratch_bytes() : 0);
  }
  if (!launches.empty()) binding.sequence = stream_.sequence(std::move(launches));
  binding.altered.clear();
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (binding.launches[i] && binding.launches[i]->scratch_bytes() != own_scratch[i]) binding.altered.push_back(i);
  }
}

std::unique_ptr<Launch> Segment::bind_step(Binding& binding, const PlannedStep& planned,
                                           const SizeValues& sizes) const {
  bool is_empty = true;
  for (const Operand& output : planned.step.outputs) {
    const int64_t count = element_count(evaluate(output.shape, sizes));
    auto entry = std::ranges::find(binding.buffer_bytes, output.buffer, &std::pair<int, size_t>::first);
    if (entry == binding.buffer_bytes.end()) entry = binding.buffer_bytes.insert(entry, {output.buffer, 0});
    entry->second = count * size_of(output.dtype);
    is_empty = is_empty && count == 0;
  }
  return is_empty ? nullptr : planned.choice_for(sizes).kernel->bind(sizes);
}

}  // namespace camshaft
