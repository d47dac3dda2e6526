// A learned tensor, whose values no rewrite looks at, so that an engine can take new ones.
#pragma once

#include <functional>
#include <mutex>

#include "camshaft/tensor.h"

namespace camshaft {

/// The values need not be in memory: they may be read from a file, or recovered from a kernel's packed copy.
class Weight {
 public:
  using Source = std::function<Tensor()>;

  Weight(std::string name, const Tensor& values);
  Weight(std::string name, DType dtype, Shape shape, Source source);

  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  /// The values, as `dtype()`.
  Tensor read() const { return read_stored().cast(dtype_); }
  /// The values as they are kept, which for an f32 weight of a reduced-precision engine may be f16 or bf16.
  Tensor read_stored() const;

  /// Lets go of the present source in favour of one that gives the same values.
  void move_to(Source source);
  /// Reads the values into memory, unless they were given as a tensor or have been moved since. A loader calls this
  /// before it closes the file that the first source reads.
  void detach();

 private:
  std::string name_;
  DType dtype_;
  Shape shape_;
  mutable std::mutex mutex_;
  Source source_;
  bool detached_;
};

}  // namespace camshaft
