// Writing a kernel's source: a `Step` struct of constants and small functions, for a template in kernels/ to run on.
// Nothing of the model's own text, such as a name, ever goes into it.
#pragma once

#include "base/format.h"
#include "cuda/kernel.h"

namespace camshaft::cuda {

/// The name in kernels of a type as it is stored; empty for one that cannot be.
std::string_view stored_type(DType dtype);
/// The name of the type in which it is computed.
std::string_view computed_type(DType dtype);
/// Whether kernels can do arithmetic on a type, and not merely move it.
bool is_computable(DType dtype);

/// The largest power of two, up to `limit`, that is known to divide `size`.
int power_of_two_in(const Dim& size, int limit);
/// Whether `width` elements along an operand's last axis, from any multiple of `width`, are one aligned load.
bool is_aligned(const Operand& operand, int width);

class KernelWriter {
 public:
  /// `function` is the template that the kernel calls, and `header` the file in kernels/ that holds it.
  KernelWriter(Device& device, const Step& step, std::string_view header, std::string_view function);

  const Step& step() const { return step_; }

  // ---- Members of the struct ----

  template <class... Args>
  void line(std::string_view pattern, const Args&... args) {
    members_ += format("  {}\n", camshaft::format(pattern, args...));
  }
  void constant(std::string_view name, int64_t value) { line("static constexpr int {} = {};", name, value); }
  void flag(std::string_view name, bool value) { line("static constexpr bool {} = {};", name, value); }
  void alias(std::string_view name, std::string_view type) { line("using {} = {};", name, type); }
  /// A function that gives a size.
  void getter(std::string_view name, const Dim& value) {
    line("DEVICE int {}() const {{ return {}; }}", name, size(value));
  }
  /// The member `map`.
  void tensor_map(const Operand& operand, MapLayout layout);

  // ---- Expressions, for use in members ----

  /// An int, which is a literal if the size is static.
  std::string size(const Dim& value);
  std::string wide_size(const Dim& value);
  /// A typed pointer to an operand's first element.
  std::string pointer(const Operand& operand);
  std::string pointer(std::shared_ptr<const void> packed, std::string_view type);
  std::string seed();
  /// `index`, made non-negative, or else reported as out of range.
  std::string checked_index(std::string_view index, const Dim& size);
  /// The coordinates in `shape` of the element whose row-major number is `index`.
  std::vector<std::string> coordinates(std::string_view index, std::span<const Dim> shape);
  /// The sum of coordinates times strides.
  std::string offset(std::span<const std::string> coordinates, std::span<const Dim> strides);
  /// The offset of the element whose row-major number is `index`.
  std::string offset(std::string_view index, std::span<const Dim> shape, std::span<const Dim> strides);
  /// An operand's element, in its computed type.
  std::string element(const Operand& operand, std::span<const std::string> coordinates);

  KernelCall finish(const Geometry& geometry);
  /// For a step that is this one call.
  std::unique_ptr<Kernel> finish_kernel(const Geometry& geometry) {
    return make_kernel(device_, step_, {finish(geometry)});
  }

 private:
  std::string word(Word added);

  Device& device_;
  const Step& step_;
  std::string_view header_, function_;
  std::string members_;
  std::vector<Word> pointers_, numbers_;
  std::optional<MapLayout> map_;
};

/// An exact literal, infinities and NaN included.
std::string literal(DType dtype, double number, int64_t integer = 0);

}  // namespace camshaft::cuda
