// The GPU's tactics, by family. Each function gives none for a step of another family.
#pragma once

#include "cuda/program.h"

namespace camshaft::cuda {

using Tactics = std::vector<Tactic>;
/// Expressions in a kernel, such as the coordinates of an element.
using Names = std::vector<std::string>;

/// Elementwise programs, and the kinds of node in which each thread works alone.
Tactics map_tactics(Device& device, const Step& step);
Tactics indexing_tactics(Device& device, const Step& step);
/// Norms, softmax and reductions.
Tactics row_tactics(Device& device, const Step& step);
/// Pooling and depthwise convolution.
Tactics window_tactics(Device& device, const Step& step);
Tactics attention_tactics(Device& device, const Step& step);
/// Matrix products and convolutions by weights, on tensor cores. Nothing if no layout of the operands would do, and
/// an empty list if another would.
std::optional<Tactics> gemm_tactics(Device& device, const Step& step);
/// The same, where a prologue computes the input: either on the way to the tensor cores, or in a kernel before.
Tactics prologue_tactics(Device& device, const Step& step);
/// Any matrix product or convolution.
Tactics product_tactics(Device& device, const Step& step);

/// A tactic for a step that has no other.
Tactics only_tactic(std::string name, std::function<std::unique_ptr<Kernel>(const Step&)> prepare);

/// The call for a step that has no anchor.
KernelCall map_call(Device& device, const Step& step);

/// Writes the body of `compute(row, column)`, given the coordinates of the first of `width` results. It has to set
/// the `Vector` named `result`, which starts as zeros.
using Compute = std::function<std::string(KernelWriter& writer, const Names& coordinates)>;
/// A call in which each thread computes `width` results of the anchor, and passes them through the epilogue.
KernelCall compute_call(Device& device, const Step& step, int width, const Compute& compute);

/// Where a step's sums are split over `parts` blocks each, the step of the first kernel: it leaves its results in the
/// scratch memory, as [parts * rows, columns], with no epilogue.
Step partial_step(const Step& step, int parts, const Dim& rows, const Dim& columns);
/// The second kernel, which combines the parts in a fixed order and runs the epilogue. A mean is one of `count`.
KernelCall combine_call(Device& device, const Step& step, const Step& partial, int parts,
                        Reduction reduction = Reduction::sum, const Dim& count = 1);
/// What that adds to a step's time; infinite if the parts have too many elements to index.
double combine_seconds(int parts, int64_t results);

/// An expression for the `Vector` of `width` elements of an operand, from `coordinates` on along its last axis.
std::string vector_at(KernelWriter& writer, const Operand& operand, const Names& coordinates, int width);

/// Where Hopper's product finds a[64, k], of 32 bytes to a row. Its b in shared memory is [n, k], or [k, n] if it is
/// transposed.
enum class WgmmaForm : uint8_t { from_shared, from_registers, from_registers_transposed };
/// Writes `name(sums, a, b, adds)`, which starts sums[64, n] = a * b, plus the sums so far if `adds` is set.
void write_wgmma(KernelWriter& writer, std::string_view name, DType factor, int n, WgmmaForm form);

/// The name of the struct in kernels that does a reduction.
std::string_view reducer_name(Reduction reduction);

/// A convolution or pooling over one or two axes, seen as one over two. Pairs are y and then x.
struct Plane {
  Operand input;  ///< [images, y, x, channels]
  std::array<int64_t, 2> window, strides, dilations;
  std::array<Dim, 2> before, after, output;

  /// Writes the getters `images`, `input_y`, `output_y` and `before_y`, the constants `window_y`, `stride_y` and
  /// `dilation_y`, and the same for x.
  void write(KernelWriter& writer) const;
};

/// Nothing unless the step is such a one, with a window of static size.
std::optional<Plane> plane_of(const Step& step);

}  // namespace camshaft::cuda
