// A step's kernels, and how their one argument is filled in for a shape and for the addresses of a run.
#pragma once

#include <array>
#include <climits>

#include "cuda/device.h"

namespace camshaft::cuda {

/// Kernels index with 32 bits, which is markedly faster on a GPU. Some room is left for rounding up to tiles.
constexpr int64_t index_limit = INT_MAX - (1 << 20);

/// Where a kernel reports an index that is out of range. It lies in host memory that the GPU can write.
struct Fault {
  int64_t place = 0;  ///< 0 while there is none
  int64_t index = 0, size = 0;
};

/// A number for a description of where an index is used, and the way back.
int64_t register_place(const std::string& description);
std::string place_description(int64_t place);

/// An operand without a buffer lies in the scratch memory, where one of a step's calls leaves it for the next.
constexpr int scratch_buffer = -1;
inline void* address_in(const Frame& frame, int buffer) {
  return buffer == scratch_buffer ? frame.scratch : frame.buffers[buffer];
}

/// A word of a kernel's argument.
struct Word {
  enum class Kind : uint8_t { buffer, packed, fault, size, seed };
  Kind kind = Kind::size;
  int buffer = -1;
  Dim value;  ///< A size, or the offset in bytes from a buffer's start.
  std::shared_ptr<const void> packed;

  bool is_pointer() const { return kind <= Kind::fault; }
};

/// How TMA reads elements, 128 bytes of the innermost axis at a time: rows of a matrix, or windows of an image.
struct MapLayout {
  Word address;
  DType dtype = DType::f16;  ///< f32 is rounded to tf32 on the way.
  Dims sizes;                ///< Innermost first: two for a matrix, four for an image.
  Dims strides;              ///< Of all axes but the innermost, in bytes.
  uint32_t box_rows = 0;
  /// For windows, as x and then y: where the first one starts, where the last one does relative to the far edge,
  /// and how far apart they are.
  std::array<int, 2> first = {}, last = {}, steps = {1, 1};
};

struct Geometry {
  Dim blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int resident_blocks = 1;  ///< How many should fit on an SM, which limits the registers.
};

/// One launch of one kernel. Its argument is the map, if there is one, then the pointers, and then the other words.
struct KernelCall {
  std::shared_ptr<const Code> code;
  Geometry geometry;
  std::optional<MapLayout> map;
  std::vector<Word> words;
  std::vector<int> reads, writes;    ///< Buffers, weights aside.
  Dim scratch_count, scratch_bytes;  ///< That it writes.
};

/// A call at one shape.
class BoundCall {
 public:
  BoundCall(const KernelCall& call, const SizeValues& sizes);

  const KernelCall& call() const { return *call_; }
  bool is_empty() const { return blocks_ == 0; }
  bool uses_seed() const;
  /// Brings the argument up to date. Returns whether it changed.
  bool update(const Frame& frame, Fault* fault);
  /// Valid until this is moved.
  KernelNode node();

 private:
  void encode_map(void* address);

  const KernelCall* call_;
  unsigned blocks_;
  Ints values_;  // of the words, and last of the map's address
  Ints map_sizes_, map_strides_;
  void* mapped_ = nullptr;
  std::vector<TensorMap> argument_;  // of this type for its alignment
  void* parameter_ = nullptr;
};

struct CudaLaunch : Launch {
  size_t scratch_bytes() const override { return scratch; }

  std::vector<BoundCall> calls;
  size_t scratch = 0;
};

class CudaKernel : public Kernel {
 public:
  CudaKernel(const Device& device, const Step& step, std::vector<KernelCall> calls)
      : device_(device), step_(step), calls_(std::move(calls)) {}

  std::unique_ptr<Launch> bind(const SizeValues& given) const override;
  const std::vector<KernelCall>& calls() const { return calls_; }
  void prepend(KernelCall call) { calls_.insert(calls_.begin(), std::move(call)); }

 private:
  void require_indexable(const Operand& operand, const SizeValues& sizes) const;

  const Device& device_;
  const Step& step_;
  std::vector<KernelCall> calls_;
};

std::unique_ptr<Kernel> make_kernel(const Device& device, const Step& step, std::vector<KernelCall> calls);

}  // namespace camshaft::cuda
