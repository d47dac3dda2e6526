// Depth-first execution of convolutions and pools that feed one another.
//
// Networks such as MobileNet expand an image to many channels, do little work on each, and shrink it again, so their
// time goes into writing and reading back tensors that fit no cache. A chain instead takes a band of lines through all
// of its steps, and keeps what lies between them in small buffers of each thread's own.
#pragma once

#include "cpu/window.h"

namespace camshaft::cpu {

/// How a launch maps a batch of two-dimensional images to another.
struct Bands {
  const Step* step;
  int64_t images;
  WindowAxis vertical;
  int64_t line_pixels, line_bytes;  ///< Of the output.
  int64_t weight_bytes;
  bool copies_input;  ///< If so, it needs all of its input at once.
};

/// A launch that may be able to compute some lines of its output by themselves.
class BandedLaunch : public CpuLaunch {
 public:
  using CpuLaunch::CpuLaunch;

  /// Empty if this launch cannot.
  const std::optional<Bands>& bands() const { return bands_; }
  /// Tells it that it is the first of a chain.
  void lead_chain() { leads_chain_ = true; }
  /// Comes once in each run, before any lines.
  virtual void begin(const Frame& frame) = 0;
  /// Lines are numbered through all of the images; these lie within one.
  virtual void run_lines(const Frame& frame, int64_t line, int64_t lines, int thread) const = 0;

 protected:
  bool leads_chain() const { return leads_chain_; }
  /// Offers bands, if the step's images have two axes and its weights are few enough for a chain.
  void offer_bands(const Step& step, const Shape& result, const WindowAxes& axes, int64_t weight_bytes,
                   bool copies_input);

 private:
  std::optional<Bands> bands_;
  bool leads_chain_ = false;
};

/// Replaces each run of launches that gains by it with one chain, which `owner` then keeps. The first launch of a chain
/// reserves its scratch memory.
std::vector<CpuLaunch*> link_chains(const Device& device, std::span<Launch* const> launches,
                                    std::vector<std::unique_ptr<CpuLaunch>>& owner);

}  // namespace camshaft::cpu
