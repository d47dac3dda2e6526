// The memory plan. Buffers share slots, and a slot grows to its largest buffer when a shape is bound, so that one plan
// serves every shape, including those that depend on data.
#include <algorithm>

#include "plan/lower.h"
#include "plan/tune.h"

namespace camshaft {

void assign_slots(Plan& plan, const SizeValues& sizes) {
  std::vector<size_t> last_use(plan.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Operand* operand : plan.steps[i]->step.operands()) last_use[operand->buffer] = i;
    for (const Operand& output : plan.steps[i]->step.outputs) last_use[output.buffer] = i;
  }

  struct Slot {
    double bytes;
    size_t busy_until;
  };
  std::vector<Slot> slots;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Operand& output : plan.steps[i]->step.outputs) {
      Buffer& buffer = plan.buffers[output.buffer];
      if (buffer.role != Buffer::Role::temporary || is_object(buffer.dtype)) continue;
      const double bytes = estimated_count(output.shape, sizes) * static_cast<double>(size_of(buffer.dtype));
      // Using a slot again orders the steps around it, so on a device that overlaps them a small one rests for a while.
      const size_t rest = plan.backend->overlaps_kernels() && bytes < (1 << 20) ? 12 : 0;
      // The free slot that has to grow least, and then the one used last, which is the likeliest to be in a cache.
      const auto rank = [&](const Slot& slot) {
        return std::tuple(slot.busy_until >= i, std::max(bytes - slot.bytes, 0.0), slot.bytes > 8 * bytes,
                          i - slot.busy_until);
      };
      auto best = std::ranges::min_element(slots, {}, rank);
      if (best == slots.end() || best->busy_until >= i) best = slots.insert(slots.end(), {0, 0});
      *best = {std::max(best->bytes, bytes), last_use[output.buffer] + rest};
      buffer.slot = static_cast<int>(best - slots.begin());
    }
  }

  plan.slot_count = static_cast<int>(slots.size());
  for (Buffer& buffer : plan.buffers) {
    if (buffer.slot < 0 && buffer.role != Buffer::Role::weight) buffer.slot = plan.slot_count++;
  }
}

}  // namespace camshaft
