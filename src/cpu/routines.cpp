// Chooses among the compiled instruction sets, and emulates the formats that a processor may lack.
#include "cpu/routines.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"

namespace camshaft::cpu {

// Each is defined by its file in simd/, and may be called only on a processor that has its instructions.
Routines ssse3_routines();
Routines avx2_routines();
Routines avx512_routines();
Routines neon_routines();

namespace {

/// Adds one word's products to a sum, as the instructions do, except that they take subnormal numbers for zero.
float add_products(uint32_t a, uint32_t b, float sum) {
  return sum + bf16_to_float(a >> 16) * bf16_to_float(b >> 16) + bf16_to_float(a) * bf16_to_float(b);
}

uint32_t add_products(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<uint8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return sum;
}

void finish_plainly(const Product& p, int64_t row, int64_t column, float& x) {
  if (p.finish.residual != nullptr) x += p.finish.residual[row * p.finish.residual_stride + column];
  if (p.narrow.residual.data != nullptr) x += bf16_to_float(p.narrow.residual.row<uint16_t>(row)[column]);
  x = std::min(std::max(x, p.finish.lowest), p.finish.highest);
  if (p.narrow.out.data != nullptr) p.narrow.out.row<uint16_t>(row)[column] = float_to_bf16(x);
}

void finish_plainly(const Product& p, int64_t row, int64_t column, uint32_t& sum) {
  const Rescaling& r = p.narrow.rescaling;
  const Rows residual = p.narrow.residual, out = p.narrow.out;
  if (r.scales == nullptr) return;
  float x = std::fma(static_cast<float>(static_cast<int32_t>(sum)), r.scales[column], r.offsets[column]);
  if (r.snaps) x = std::min(std::max(std::nearbyint(x), r.lowest), r.highest);
  if (r.second_offsets != nullptr) x = std::fma(x, r.second_scale, r.second_offsets[column]);
  if (residual.data != nullptr)
    x = std::fma(static_cast<float>(residual.row<uint8_t>(row)[column]), r.residual_scale, x);
  sum = std::bit_cast<uint32_t>(x);
  if (out.data != nullptr)
    out.row<uint8_t>(row)[column] =
        static_cast<uint8_t>(std::fmin(std::fmax(std::nearbyint(x) + static_cast<float>(r.zero), 0.0f), 255.0f));
}

template <class Sum>
void multiply_plainly(const Product& p) {
  for (int64_t row = 0; row < p.rows; ++row) {
    auto* sums = reinterpret_cast<Sum*>(p.c + row * p.c_stride);
    if (!p.accumulate) std::fill_n(sums, p.columns, Sum{});
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a =
          p.table != nullptr ? p.table[segment * p.table_stride + row] + p.table_offset : p.a + row * p.a_stride;
      for (int64_t k = 0; k < p.depth; ++k) {
        const uint32_t left = reinterpret_cast<const uint32_t*>(a)[k];
        const auto* right = reinterpret_cast<const uint32_t*>(p.b + (segment * p.depth + k) * p.b_stride);
        for (int64_t i = 0, count = p.columns; i < count; ++i) sums[i] = add_products(left, right[i], sums[i]);
      }
    }
    for (int64_t i = 0; i < p.columns; ++i) {
      if (p.finish.bias != nullptr) sums[i] += reinterpret_cast<const Sum*>(p.finish.bias)[i];
      finish_plainly(p, row, i, sums[i]);
    }
  }
}

std::vector<Routines> native_routines() {
#if defined(__x86_64__)
  std::vector<Routines> all;
  if (!__builtin_cpu_supports("ssse3")) return all;
  all.push_back(ssse3_routines());
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return all;
  all.push_back(avx2_routines());
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512bw"))
    return all;

  // The dot products are extensions, each of which every processor with the next one has too.
  const Routines full = avx512_routines();
  const auto add_level = [&](std::string_view name, Format last) {
    Routines& level = all.emplace_back(full);
    level.name = name;
    level.sweeps_to_bf16 = last == Format::bf16;
    if (last != Format::bf16) level.multiply[static_cast<int>(Format::bf16)] = nullptr;
    if (last == Format::i16) level.multiply[static_cast<int>(Format::u8i8)] = nullptr;
  };
  add_level("avx512", Format::i16);
  if (!__builtin_cpu_supports("avx512vnni")) return all;
  add_level("avx512-vnni", Format::u8i8);
  if (__builtin_cpu_supports("avx512bf16")) add_level("avx512-bf16", Format::bf16);
  return all;
#else
  return {neon_routines()};
#endif
}

std::vector<Routines> available_routines() {
  std::vector<Routines> all = native_routines();
  if (all.empty()) return all;
  Routines emulated = all.back();
  emulated.name = "emulated";
  emulated.has_quick_integers = true;
  emulated.multiply[static_cast<int>(Format::bf16)] = multiply_plainly<float>;
  emulated.multiply[static_cast<int>(Format::u8i8)] = multiply_plainly<uint32_t>;
  all.insert(all.begin(), emulated);
  return all;
}

}  // namespace

std::vector<std::string_view> available_instruction_sets() {
  std::vector<std::string_view> names;
  for (const Routines& routines : available_routines()) names.push_back(routines.name);
  return names;
}

Routines choose_routines() {
  const std::vector<Routines> all = available_routines();
  if (all.empty()) device_error("Camshaft needs a processor with SSSE3");
  const char* wanted = std::getenv("CAMSHAFT_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return all.back();
  for (const Routines& routines : all) {
    if (routines.name == wanted) return routines;
  }
  invalid("CAMSHAFT_CPU_ISA is \"{}\", but this processor runs only: {}", wanted, join(available_instruction_sets()));
}

}  // namespace camshaft::cpu
