// 3 x 3 convolution by Winograd's F(m x m, 3 x 3), which trades most of its multiplications for larger weights.
// A block of tiles is transformed into (m + 2)^2 planes, each plane is multiplied by its own matrix, and the results
// are transformed back.
#include <algorithm>

#include "base/format.h"
#include "cpu/gemm.h"

namespace camshaft::cpu {
namespace {

constexpr int64_t word = sizeof(float);

constexpr int64_t planes_of(int64_t m) { return (m + 2) * (m + 2); }

/// The filters' transform along one axis: a row for each point, and last of all for infinity.
std::vector<std::array<float, 3>> filter_transform(int64_t m) {
  const std::vector<double> points =
      m == 2 ? std::vector<double>{0, 1, -1}
             : std::vector<double>{0, winograd_near, -winograd_near, winograd_far, -winograd_far};
  std::vector<std::array<float, 3>> rows;
  for (const double p : points) {
    double scale = 1;
    for (const double other : points) scale /= other == p ? 1 : p - other;
    rows.push_back({static_cast<float>(scale), static_cast<float>(scale * p), static_cast<float>(scale * p * p)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

/// The transformed filters as one matrix with a tap for each plane, which puts them in the order of their use.
Panels plane_panels(const Routines& routines, Format format, int64_t m, const Shape& filters) {
  return {routines, format, false, {{}, planes_of(m), filters[3], filters[0], 0, 0}};
}

void combine(const std::array<float, 3>& factors, const float* from, int64_t stride, int64_t count, float* to) {
  const auto [a, b, c] = factors;
  for (int64_t i = 0; i < count; ++i) to[i] = a * from[i] + b * from[stride + i] + c * from[2 * stride + i];
}

void transform_filters(const Device& device, Format format, int64_t m, const Tensor& filters, float* to) {
  const int64_t channels = filters.shape()[3], n = m + 2;
  const Matrices source{{}, 9, channels, filters.shape()[0], 1, 9 * channels};
  const Panels taps(device.routines, Format::f32, false, source),
      planes = plane_panels(device.routines, format, m, filters.shape());
  const auto transform = filter_transform(m);
  const int64_t work_words = 13 * channels * device.routines.panel_width;
  Tensor work = Tensor::uninitialized(DType::f32, {device.pool->size(), work_words});
  device.pool->run(taps.count(), [&](int64_t panel, int thread) {
    const int64_t words = channels * taps.stride(panel);
    float* packed = static_cast<float*>(work.data()) + thread * work_words;
    float *line = packed + 9 * words, *unrounded = line + 3 * words;
    taps.pack(device.routines, source, DType::f32, filters.data(), panel, packed);
    for (int64_t y = 0; y < n; ++y) {
      combine(transform[y], packed, 3 * words, 3 * words, line);
      for (int64_t x = 0; x < n; ++x) {
        float* plane = to + planes.offset(0, panel) + (y * n + x) * words_for(format, channels) * taps.stride(panel);
        combine(transform[x], line, words, words, format == Format::f32 ? plane : unrounded);
        if (format == Format::f32) continue;
        const int64_t columns = taps.stride(panel), stride = columns * word;
        device.routines.pair_rows(
            {.in = {Rows(unrounded, stride)}, .out = {plane, stride}, .rows = channels, .columns = columns});
      }
    }
  });
}

class WinogradLaunch final : public CpuLaunch {
 public:
  WinogradLaunch(const Device& device, const Step& step, const SizeValues& sizes, Format format, int64_t m,
                 const float* weights)
      : CpuLaunch(device),
        format_(format),
        m_(m),
        transforms_(m == 2 ? routines.winograd2 : routines.winograd4),
        weights_(weights),
        result_(evaluate(step.outputs[0].shape, sizes)),
        input_(*this, step.inputs[0], sizes, Format::f32),
        channels_(input_.shape().back()),
        panels_(plane_panels(routines, format, m, to_shape(step.inputs[1].shape))),
        epilogue_(*this, step, sizes, Finishes::yes),
        down_(ceil_div(result_[1], m)),
        across_(ceil_div(result_[2], m)),
        tiles_(result_[0] * down_ * across_),
        window_(tile_axes(step.as<Conv>()->window, sizes), input_.strides()[0], channels_, 0),
        prepared_(pool.size()) {
    // Enough tiles to repay fetching the weights, and few enough for their planes to stay in the cache.
    blocks_ = ceil_div(tiles_, m == 2 ? 56 : 26);
    while (blocks_ * panels_.count() < 8 * pool.size() && blocks_ * panels_.count() % pool.size() != 0 &&
           tiles_ / (blocks_ + 1) >= tile_rows)
      ++blocks_;
    const int64_t block_tiles = ceil_div(tiles_, blocks_);
    // An odd number of cache lines between planes spreads them over the cache's sets.
    const auto odd_lines = [](int64_t words) { return (ceil_div(words, 16) | 1) * 16; };
    input_row_ = words_for(format, round_up(channels_, routines.lanes));
    input_plane_ = odd_lines(block_tiles * input_row_);
    product_plane_ = odd_lines(block_tiles * routines.panel_width);
    window_.reserve(*this, block_tiles);
    inputs_ = reserve_for_each_thread(planes_of(m) * input_plane_ * word);
    if (format != Format::f32) unrounded_ = reserve_for_each_thread(planes_of(m) * 2 * input_row_ * word);
    products_ = reserve_for_each_thread(planes_of(m) * product_plane_ * word);
    epilogue_.reserve(*this, block_tiles * m * m * routines.panel_width);
  }

  void run(const Frame& frame) override {
    input_.prepare(frame);
    const float* input = input_.data(frame);
    prepared_.forget();
    pool.run(blocks_ * panels_.count(), [&](int64_t task, int thread) {
      const int64_t block = task / panels_.count(), panel = task % panels_.count();
      const int64_t first = tiles_ * block / blocks_, count = tiles_ * (block + 1) / blocks_ - first;
      auto *inputs = inputs_.in<float>(frame, thread), *products = products_.in<float>(frame, thread);
      if (prepared_.change(thread, block))
        read_tiles(frame, window_.fill(frame, input, first, count, thread), count, inputs, thread);
      multiply_planes(inputs, count, panel, products);
      for (int64_t done = 0, beside = 0; done < count; done += beside) {
        beside = std::min(count - done, across_ - (first + done) % across_);
        write_tiles(frame, first + done, beside, panel, products + done * routines.panel_width, thread);
      }
    });
  }

 private:
  /// The tiles are the windows of another convolution, of size m + 2 and stride m.
  WindowAxes tile_axes(Window window, const SizeValues& sizes) const {
    window.strides = {m_, m_};
    return window_axes(window, sizes, input_.shape(), input_.strides(), {1, down_, across_, 1}, Ints{m_ + 2, m_ + 2});
  }

  void read_tiles(const Frame& frame, const float* const* table, int64_t count, float* inputs, int thread) const {
    for (int64_t i = 0; i < count; ++i) {
      float* planes = inputs + i * input_row_;
      if (format_ == Format::f32) {
        transforms_.input(table + i, count, channels_, planes, input_plane_);
        continue;
      }
      auto* unrounded = unrounded_.in<float>(frame, thread);
      const int64_t row = 2 * input_row_;
      transforms_.input(table + i, count, channels_, unrounded, row);
      routines.conversion(DType::f32, DType::bf16)({.in = {Rows(unrounded, row * word)},
                                                    .out = {planes, input_plane_ * word},
                                                    .rows = planes_of(m_),
                                                    .columns = row});
    }
  }

  void multiply_planes(const float* inputs, int64_t tiles, int64_t panel, float* products) const {
    const int64_t stride = panels_.stride(panel), depth = words_for(format_, channels_);
    Product product{.rows = tiles, .columns = stride, .depth = depth, .a_stride = input_row_, .b_stride = stride};
    product.c_stride = routines.panel_width;
    product.upcoming_words = depth * stride;
    for (int64_t plane = 0; plane < planes_of(m_); ++plane) {
      const bool wraps = plane + 1 == planes_of(m_) && panel + 1 == panels_.count();
      product.a = inputs + plane * input_plane_;
      product.b = weights_ + panels_.offset(0, panel) + plane * depth * stride;
      product.c = products + plane * product_plane_;
      product.upcoming = wraps ? weights_ : product.b + depth * stride;
      routines.multiply[static_cast<int>(format_)](product);
    }
  }

  /// Transforms tiles that lie side by side back, and takes their lines through the epilogue.
  void write_tiles(const Frame& frame, int64_t tile, int64_t count, int64_t panel, const float* products,
                   int thread) const {
    const int64_t height = result_[1], width = result_[2];
    const int64_t x = tile % across_ * m_, y = tile / across_ % down_ * m_, image = tile / across_ / down_;
    const int64_t lines = std::min(m_, height - y);
    Block line{(image * height + y) * width + x, std::min(count * m_, width - x), panels_.column(panel),
               panels_.columns(panel)};
    const Rows sums = epilogue_.sums(frame, line, thread);
    const int64_t sum_pixels = epilogue_.works_in_place() ? width : line.rows;
    for (int64_t i = 0; i < count; ++i) {
      transforms_.output(products + i * routines.panel_width, product_plane_,
                         {.out = sums.row<float>(i * m_),
                          .pixel_stride = sums.stride / word,
                          .out_pixels = sum_pixels,
                          .line_pixels = width,
                          .height = lines,
                          .width = std::min(m_, line.rows - i * m_),
                          .channels = line.columns,
                          .finish = epilogue_.start().finish(frame, line.row + i * m_, line.column)});
    }
    for (int64_t i = 0; i < lines; ++i, line.row += width)
      epilogue_.complete(frame, line, {sums.row<float>(i * sum_pixels), sums.stride}, thread);
  }

  Format format_;  ///< Of the products. The transforms work in f32.
  int64_t m_;
  WinogradRoutines transforms_;
  const float* weights_;
  Shape result_;
  LeftFactor input_;
  int64_t channels_;
  Panels panels_;
  Epilogue epilogue_;
  int64_t down_, across_, tiles_;
  WindowTable window_;
  PreparedItems prepared_;
  int64_t blocks_, input_row_, input_plane_, product_plane_;
  Region inputs_, unrounded_, products_;
};

Tactic winograd_tactic(const Device& device, const Step& step, Format format, int64_t m) {
  const Shape filters = to_shape(step.inputs[1].shape);
  const auto cost = [&device, format, m, filters, result = step.outputs[0].shape](const SizeValues& sizes) {
    const Shape shape = evaluate(result, sizes);
    const auto tiles = static_cast<double>(shape[0] * ceil_div(shape[1], m) * ceil_div(shape[2], m));
    const auto words = static_cast<double>(planes_of(m) * filters[0] * words_for(format, filters[3]));
    // Transforming an element costs about as much as this many multiplications.
    constexpr double transform_cost = 20;
    const double transforms = tiles * static_cast<double>(planes_of(m) * (filters[0] + filters[3])) * transform_cost;
    return product_seconds(device.routines, tiles * words + transforms, words * sizeof(float));
  };
  const auto prepare = [&device, format, m, filters](const Step& kept, WeightPacker& weights) {
    const auto pack = [&device, format, m](const WeightView& weight, void* packed) {
      transform_filters(device, format, m, weight.dense(), static_cast<float*>(packed));
    };
    const auto bytes = static_cast<size_t>(plane_panels(device.routines, format, m, filters).bytes());
    const std::string name = camshaft::format("winograd{} {}", m, static_cast<int>(format));
    const auto packed = weights.pack(kept.inputs[1], {name, DType::f32, bytes, pack, nullptr});
    return make_kernel([&device, &kept, format, m, packed](const SizeValues& sizes) {
      return std::make_unique<WinogradLaunch>(device, kept, sizes, format, m, static_cast<const float*>(packed.get()));
    });
  };
  return {camshaft::format("winograd{}", m), cost, prepare};
}

}  // namespace

bool suits_winograd(const Routines& routines, Format format, const Conv& conv, const Shape& filters) {
  // A matrix unit multiplies in less time than the transforms take.
  if (routines.unit_for(format) != nullptr) return false;
  constexpr int64_t least_channels = 16;
  return conv.groups == 1 && conv.window.strides == Ints{1, 1} && conv.window.dilations == Ints{1, 1} &&
         filters[1] == 3 && filters[2] == 3 && std::min(filters[0], filters[3]) >= least_channels;
}

std::vector<Tactic> winograd_tactics(const Device& device, const Step& step) {
  const auto* conv = step.as<Conv>();
  if (conv == nullptr || !step.inputs[1].is_weight) return {};
  const std::optional<Format> format = product_format(device, step);
  if (format != Format::f32 && format != Format::bf16) return {};
  if (!suits_winograd(device.routines, *format, *conv, to_shape(step.inputs[1].shape))) return {};
  // The larger transforms would amplify bf16's rounding too much.
  return {winograd_tactic(device, step, *format, 2), winograd_tactic(device, step, Format::f32, 4)};
}

}  // namespace camshaft::cpu
