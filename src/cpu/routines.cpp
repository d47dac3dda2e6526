// Chooses among the compiled instruction sets.
#include "cpu/routines.h"

#include <cstdlib>

#include "base/error.h"

namespace camshaft::cpu {

// Each is defined by its file in simd/, and may be called only on a processor that has its instructions.
Routines ssse3_routines();
Routines avx2_routines();
Routines avx512_routines();
Routines neon_routines();

namespace {

std::vector<Routines> available_routines() {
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
    level.has_quick_integers = last != Format::i16;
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
