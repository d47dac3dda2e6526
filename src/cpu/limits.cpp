#include "cpu/limits.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/format.h"
#include "cpu/factors.h"

namespace camshaft::cpu {
namespace {

double remembered(const Device& device, std::string_view what, const std::function<double()>& measure) {
  static std::mutex mutex;
  static std::map<std::string, double> rates;
  const std::lock_guard lock(mutex);
  double& rate = rates[camshaft::format("{} {} {}", device.routines.name, device.pool->size(), what)];
  if (rate == 0) rate = measure();
  return rate;
}

/// The best rate of several rounds, in each of which every thread does `work` and thereby `amount`.
double best_rate(ThreadPool& pool, int rounds, double amount, const std::function<void(int64_t task)>& work) {
  double best = 0;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.size(), [&](int64_t task, int) { work(task); });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount * pool.size() / seconds.count());
  }
  return best;
}

double measure_flops(const Device& device, Format format) {
  const MatrixUnit* unit = device.routines.unit_for(format);
  const int64_t rows = unit != nullptr ? band_rows : 2 * tile_rows, depth = unit != nullptr ? 112 : 96,
                repeats = unit != nullptr ? 2048 : 256;
  const int64_t columns = device.routines.panel_width;
  // Each word of a factor holds as many numbers as the format packs into it.
  const int64_t products = repeats * rows * columns * depth * (depth / words_for(format, depth));
  return best_rate(*device.pool, 30, 2 * static_cast<double>(products), [&](int64_t) {
    Tensor a(DType::f32, {rows, depth}), b(DType::f32, {depth, columns}), c(DType::f32, {rows, columns});
    const Product product{.rows = rows,
                          .columns = columns,
                          .depth = depth,
                          .a = a.values<float>().data(),
                          .a_stride = depth,
                          .b = b.values<float>().data(),
                          .b_stride = columns,
                          .c = c.values<float>().data(),
                          .c_stride = columns,
                          .a_squares = Squares::in_rows(a.values<float>().data(), depth),
                          .b_squares = Squares::in_strips(b.values<float>().data(), depth)};
    const MatrixUnitScope scope(unit);
    for (int64_t i = 0; i < repeats; ++i) device.routines.multiplier(format, unit)(product);
  });
}

double measure_bandwidth(const Device& device) {
  constexpr int64_t depth = 1024, total_bytes = 128 << 20;
  const int64_t rows = total_bytes / (depth * int64_t{sizeof(float)}) / device.pool->size();
  const Tensor memory(DType::f32, {device.pool->size(), rows, depth});
  Tensor sums(DType::f32, {device.pool->size(), rows});
  return best_rate(*device.pool, 4, static_cast<double>(memory.bytes()) / device.pool->size(), [&](int64_t task) {
    const float* first = memory.values<float>().data() + task * rows * depth;
    device.routines.dots(first, first, depth, depth, rows, sums.values<float>().data() + task * rows, 1);
  });
}

}  // namespace

double peak_flops(const Device& device, const Step& step) {
  const bool multiplies = step.as<MatMul>() != nullptr || step.as<Conv>() != nullptr;
  const bool attends_in_bf16 = step.as<Attention>() != nullptr && step.precision == Precision::bf16;
  const Format usual = attends_in_bf16 ? Format::bf16 : Format::f32;
  const Format format = multiplies ? product_format(device, step).value_or(usual) : usual;
  return remembered(device, std::to_string(static_cast<int>(format)), [&] { return measure_flops(device, format); });
}

double peak_bandwidth(const Device& device) {
  return remembered(device, "memory", [&] { return measure_bandwidth(device); });
}

}  // namespace camshaft::cpu
