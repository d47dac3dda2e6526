#include "cpu/chain.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace camshaft::cpu {
namespace {

constexpr size_t longest_chain = 8;
/// The most weights that a chain may have, and the least that each thread must write for a step to pass it on in bands.
/// Both are parts of a core's second-level cache.
constexpr int64_t weight_bytes = int64_t{480} << 10, spilling_bytes = int64_t{192} << 10;

/// The part of that cache for the lines between a chain's steps: what the weights and the streams in and out leave.
int64_t band_bytes() {
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return std::clamp<int64_t>(cache - (640 << 10), 256 << 10, 768 << 10);
}

struct Lines {
  int64_t begin = 0, end = 0;
};

/// The lines of its input that a step reads for some lines of one image.
Lines lines_read(const WindowAxis& axis, Lines lines) {
  if (lines.begin == lines.end) return {};
  const int64_t image = lines.begin / axis.results;
  const auto top_of = [&](int64_t line) { return (line - image * axis.results) * axis.stride - axis.before; };
  const auto within = [&](int64_t y) { return image * axis.size + std::clamp<int64_t>(y, 0, axis.size); };
  return {within(top_of(lines.begin)), within(top_of(lines.end - 1) + (axis.taps - 1) * axis.dilation + 1)};
}

int64_t output_bytes(const Bands& bands) { return bands.images * bands.vertical.results * bands.line_bytes; }
int output_buffer(const Bands& bands) { return bands.step->outputs[0].buffer; }

class Chain final : public CpuLaunch {
 public:
  Chain(const Device& device, const std::vector<BandedLaunch*>& launches) : CpuLaunch(device), threads_(pool.size()) {
    // The links take turns with the start of each thread's scratch memory.
    const auto hungriest = std::ranges::max_element(launches, {}, &CpuLaunch::thread_scratch_bytes);
    reserve_for_each_thread(static_cast<int64_t>((*hungriest)->thread_scratch_bytes()));
    for (BandedLaunch* launch : launches) {
      links_.push_back({launch, *launch->bands(), reserve(static_cast<int64_t>(launch->scratch_bytes()))});
      if (launch == launches.back()) break;
      for (const Operand* operand : launch->bands()->step->operands()) read_early_.push_back(operand->buffer);
    }
    const Bands& last = links_.back().bands;
    int64_t lines = 1;
    while (lines < last.vertical.results && plan_lines(lines + 1) <= band_bytes()) ++lines;
    per_image_ = ceil_div(last.vertical.results, lines);
    while (last.images * per_image_ % pool.size() != 0 && per_image_ < last.vertical.results) ++per_image_;
    plan_lines(ceil_div(last.vertical.results, per_image_));
    for (Link& link : std::span(links_).first(links_.size() - 1)) {
      link.lines = reserve_for_each_thread(link.most_lines * link.bands.line_bytes);
      std::erase(read_early_, output_buffer(link.bands));
    }
    spare_output_ = reserve(output_bytes(last));
    launches[0]->lead_chain();
    launches[0]->reserve(static_cast<int64_t>(scratch_bytes()));
  }

  void run(const Frame& frame) override {
    const Bands& last = links_.back().bands;
    // The planner may have put the output where an earlier step's operand lies, expecting that step to be over.
    void* output = frame.buffers[output_buffer(last)];
    const bool clashes = std::any_of(read_early_.begin(), read_early_.end(),
                                     [&](int buffer) { return frame.buffers[buffer] == output; });
    for (Thread& thread : threads_) {
      thread.buffers.assign(frame.buffers.begin(), frame.buffers.end());
      if (clashes) thread.buffers[output_buffer(last)] = spare_output_.in<void>(frame);
      thread.held = {};
    }
    for (const Link& link : links_) link.launch->begin(link.frame(frame, frame.buffers));
    pool.run(last.images * per_image_, [&](int64_t band, int thread) {
      const int64_t height = last.vertical.results;
      run_link(frame, links_.size() - 1, {height * band / per_image_, height * (band + 1) / per_image_}, thread);
    });
    if (!clashes) return;
    share(output_bytes(last), 1, [&](int64_t begin, int64_t end, int) {
      std::memcpy(static_cast<char*>(output) + begin, spare_output_.in<char>(frame) + begin, end - begin);
    });
  }

 private:
  struct Link {
    BandedLaunch* launch;
    Bands bands;
    Region scratch, lines;
    int64_t most_lines = 0;

    Frame frame(const Frame& whole, std::span<void* const> buffers) const {
      return {buffers, scratch.in<void>(whole), whole.random_seed, whole.thread_scratch};
    }
  };
  struct alignas(64) Thread {
    /// The frame's buffers, with those between the links placed so that the held lines fall into `Link::lines`.
    std::vector<void*> buffers;
    std::array<Lines, longest_chain> held;
  };

  /// Works out how many lines each link must hold for this many of the last one's, and returns their bytes.
  int64_t plan_lines(int64_t lines) {
    int64_t bytes = 0;
    for (size_t i = links_.size() - 1; i > 0; --i) {
      const WindowAxis& axis = links_[i].bands.vertical;
      lines = std::min(axis.size, (lines - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1);
      links_[i - 1].most_lines = lines;
      bytes += lines * links_[i - 1].bands.line_bytes;
    }
    return bytes;
  }

  void run_link(const Frame& frame, size_t index, Lines lines, int thread) {
    const Link& link = links_[index];
    if (lines.begin == lines.end) return;
    if (index > 0) hold(frame, index - 1, lines_read(link.bands.vertical, lines), thread);
    link.launch->run_lines(link.frame(frame, threads_[thread].buffers), lines.begin, lines.end - lines.begin, thread);
  }

  /// Puts lines of a link's output into the thread's buffer. Those that the band above needed too are only moved.
  void hold(const Frame& frame, size_t index, Lines wanted, int thread) {
    const Link& link = links_[index];
    const int64_t line_bytes = link.bands.line_bytes;
    auto* memory = link.lines.in<char>(frame, thread);
    const Lines held = std::exchange(threads_[thread].held[index], wanted);
    const bool overlaps = held.begin <= wanted.begin && wanted.begin < held.end;
    const int64_t kept = overlaps ? std::min(held.end, wanted.end) - wanted.begin : 0;
    if (overlaps) std::memmove(memory, memory + (wanted.begin - held.begin) * line_bytes, kept * line_bytes);
    threads_[thread].buffers[output_buffer(link.bands)] =
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) - wanted.begin * line_bytes);
    run_link(frame, index, {wanted.begin + kept, wanted.end}, thread);
  }

  std::vector<Link> links_;
  std::vector<Thread> threads_;
  std::vector<int> read_early_;  ///< The buffers that all but the last link read.
  int64_t per_image_;            ///< How many bands.
  Region spare_output_;
};

/// Whether `next` can take its input from `before` band by band, and that input is too large to stay in the caches.
bool continues(const Bands& before, const Bands& next, int threads) {
  const Operand &output = before.step->outputs[0], &input = next.step->inputs[0];
  const bool is_same =
      input.buffer == output.buffer && input.offset == 0 && input.shape == output.shape && input.is_dense();
  return before.step->has_one_reader && is_same && !next.copies_input &&
         output_bytes(before) > threads * spilling_bytes;
}

}  // namespace

void BandedLaunch::offer_bands(const Step& step, const Shape& result, const WindowAxes& axes, int64_t weights,
                               bool copies_input) {
  if (result.size() != 4 || weights > weight_bytes) return;
  const auto element_size = static_cast<int64_t>(size_of(step.outputs[0].dtype));
  bands_ = {&step, result[0], axes[1], result[2], result[2] * result[3] * element_size, weights, copies_input};
}

std::vector<CpuLaunch*> link_chains(const Device& device, std::span<Launch* const> launches,
                                    std::vector<std::unique_ptr<CpuLaunch>>& owner) {
  std::vector<CpuLaunch*> linked;
  for (size_t first = 0; first < launches.size();) {
    std::vector<BandedLaunch*> run;
    int64_t weights = 0;
    while (run.size() < longest_chain && first + run.size() < launches.size()) {
      auto* next = dynamic_cast<BandedLaunch*>(launches[first + run.size()]);
      if (next == nullptr || !next->bands()) break;
      weights += next->bands()->weight_bytes;
      if (weights > weight_bytes ||
          (!run.empty() && !continues(*run.back()->bands(), *next->bands(), device.pool->size())))
        break;
      run.push_back(next);
    }
    linked.push_back(run.size() > 1 ? owner.emplace_back(std::make_unique<Chain>(device, run)).get()
                                    : static_cast<CpuLaunch*>(launches[first]));
    first += std::max<size_t>(run.size(), 1);
  }
  return linked;
}

}  // namespace camshaft::cpu
