// Matrix products, convolutions and pools, as plain loops whose innermost one vectorises.
#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

/// Adds the product of a row of `depth` numbers and a matrix of `width` columns, whose rows are `stride` apart.
template <class T>
void add_product(const T* row, const T* matrix, int64_t stride, T* __restrict sums, int64_t depth, int64_t width) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < width; ++j) sums[j] += row[k] * matrix[k * stride + j];
  }
}

/// Two factors and a result of zeros, in the type that products are summed in: unsigned for integers, which wrap.
class Product {
 public:
  Product(const Tensor& a, const Tensor& b, DType dtype, const Shape& shape)
      : dtype_(dtype),
        wide_(is_floating(dtype) ? (dtype == DType::f64 ? dtype : DType::f32)
                                 : (bits_of(dtype) == 64 ? DType::u64 : DType::u32)),
        a_(a.cast(wide_)),
        b_(b.cast(wide_)),
        sums_(wide_, shape) {}

  /// Calls `add_product` at these offsets.
  void add(int64_t row, int64_t matrix, int64_t stride, int64_t sums, int64_t depth, int64_t width) {
    const auto add_as = [&]<class T>(T) {
      add_product(static_cast<const T*>(a_.data()) + row, static_cast<const T*>(b_.data()) + matrix, stride,
                  static_cast<T*>(sums_.data()) + sums, depth, width);
    };
    switch (wide_) {
      case DType::f32: return add_as(float{});
      case DType::f64: return add_as(double{});
      case DType::u32: return add_as(uint32_t{});
      default: return add_as(uint64_t{});
    }
  }

  Tensor result() const { return sums_.cast(dtype_); }

 private:
  DType dtype_, wide_;
  Tensor a_, b_, sums_;
};

/// One element of a window, and the pixel that it covers. Pixels are numbered through the whole batch.
struct Tap {
  int64_t index, pixel;
};

/// The taps that land within an image of shape `covered`, for the window at `pixel` of an image of shape `grid`.
std::vector<Tap> taps_at(int64_t pixel, const Shape& grid, const Shape& covered, const Ints& size,
                         const Sliding& sliding) {
  Ints place(size.size());
  for (size_t axis = size.size(); axis-- > 0;) {
    place[axis] = pixel % grid[axis + 1];
    pixel /= grid[axis + 1];
  }
  std::vector<Tap> taps = {{0, pixel}};
  for (size_t axis = 0; axis < size.size(); ++axis) {
    std::vector<Tap> finer;
    for (const Tap& tap : taps) {
      for (int64_t k = 0; k < size[axis]; ++k) {
        const int64_t at = place[axis] * sliding.strides[axis] + k * sliding.dilations[axis] - sliding.before[axis];
        if (at >= 0 && at < covered[axis + 1])
          finer.push_back({tap.index * size[axis] + k, tap.pixel * covered[axis + 1] + at});
      }
    }
    taps = std::move(finer);
  }
  return taps;
}

/// Both convolutions, for filters[C, window..., O / groups]. They differ in which side the window slides over.
Tensor convolve(const Tensor& x, const Tensor& filters, const Sliding& sliding, int64_t groups, DType dtype,
                bool transposed) {
  const int64_t channels = x.shape().back(), outputs = sliding.result.back();
  const int64_t depth = channels / groups, width = filters.shape().back();
  require(filters.shape()[0] == channels && depth * groups == channels && width * groups == outputs &&
              x.shape()[0] == sliding.result[0],
          "the filters do not suit an input of shape {} in {} groups", x.shape(), groups);
  Product product(x, filters, dtype, sliding.result);
  if (x.count() == 0 || outputs == 0) return product.result();
  const Ints size(filters.shape().begin() + 1, filters.shape().end() - 1);
  const Shape &grid = transposed ? x.shape() : sliding.result, &covered = transposed ? sliding.result : x.shape();
  const int64_t pixels = element_count(grid) / grid.back(), stride = element_count(size) * width;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (const Tap& tap : taps_at(pixel, grid, covered, size, sliding)) {
      const int64_t from = transposed ? pixel : tap.pixel, to = transposed ? tap.pixel : pixel;
      for (int64_t group = 0; group < groups; ++group) {
        product.add(from * channels + group * depth, group * depth * stride + tap.index * width, stride,
                    to * outputs + group * width, depth, width);
      }
    }
  }
  return product.result();
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, DType dtype) {
  const int64_t height = a.shape()[a.rank() - 2], depth = a.shape().back(), width = b.shape().back();
  require(b.shape()[b.rank() - 2] == depth, "inner dimensions must match: {} times {}", a.shape(), b.shape());
  const Shape batch_a(a.shape().begin(), a.shape().end() - 2), batch_b(b.shape().begin(), b.shape().end() - 2);
  const Shape batch = common_shape(batch_a, batch_b);
  Shape shape = batch;
  shape.insert(shape.end(), {height, width});
  Product product(a, b, dtype, shape);
  if (element_count(shape) == 0) return product.result();
  const Ints left = strided_offsets(batch, broadcast_strides(batch_a, batch));
  const Ints right = strided_offsets(batch, broadcast_strides(batch_b, batch));
  for (int64_t i = 0; i < std::ssize(left); ++i) {
    for (int64_t row = 0; row < height; ++row) {
      product.add((left[i] * height + row) * depth, right[i] * depth * width, width, (i * height + row) * width, depth,
                  width);
    }
  }
  return product.result();
}

Tensor conv(const Tensor& x, const Tensor& filters, const Sliding& sliding, int64_t groups, DType dtype) {
  Shape shape = filters.shape();
  const int64_t width = shape[0] / groups, depth = shape.back();
  const int64_t taps = element_count(std::span(shape).subspan(1, shape.size() - 2));
  shape.front() = depth * groups;
  shape.back() = width;
  const Tensor swapped = transpose(filters.reshaped({groups, width, taps, depth}), {0, 3, 2, 1}).reshaped(shape);
  return convolve(x, swapped, sliding, groups, dtype, false);
}

Tensor conv_transpose(const Tensor& x, const Tensor& filters, const Sliding& sliding, int64_t groups, DType dtype) {
  return convolve(x, filters, sliding, groups, dtype, true);
}

Tensor pool(const Tensor& x, const Ints& size, const Sliding& sliding, Reduction reduction) {
  const int64_t channels = x.shape().back();
  require(sliding.result[0] == x.shape()[0] && sliding.result.back() == channels, "cannot pool {} to {}", x.shape(),
          sliding.result);
  const Function step = step_of(reduction);
  return in_wide_type(x.dtype(), [&]<class T>(T) {
    const Tensor wide = x.cast(dtype_of<T>());
    Tensor result = broadcast(start_of(reduction, x.dtype()), sliding.result);
    const T* from = wide.values<T>().data();
    T* to = result.values<T>().data();
    for (int64_t pixel = 0; pixel * channels < result.count(); ++pixel, to += channels) {
      const std::vector<Tap> taps = taps_at(pixel, sliding.result, x.shape(), size, sliding);
      for (const Tap& tap : taps) {
        for (int64_t c = 0; c < channels; ++c) to[c] = compute(step, x.dtype(), to[c], from[tap.pixel * channels + c]);
      }
      for (int64_t c = 0; reduction == Reduction::mean && c < channels; ++c)
        to[c] = compute(Function::div, x.dtype(), to[c], static_cast<T>(taps.size()));
    }
    return result;
  });
}

}  // namespace camshaft::reference
