// Chooses among the compiled instruction sets.
#include "cpu/routines.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cstdlib>

#include "base/error.h"
#include "cpu/emulated.h"

namespace camshaft::cpu {

// Each is defined by its file in simd/, and may be called only on a processor that has its instructions.
Routines ssse3_routines();
Routines avx2_routines();
Routines avx512_routines();
Routines neon_routines();
const MatrixUnit* amx_unit();

namespace {

#if defined(__x86_64__)
/// Linux lets a process use AMX once it has asked, since its signal stacks then need 8 KiB more. So we ask only
/// if we mean to use it.
bool may_use_amx() {
  constexpr unsigned bf16_tile_and_int8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int request_permission = 0x1023, tile_data = 18;
  unsigned unused = 0, features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return (features & bf16_tile_and_int8) == bf16_tile_and_int8 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

std::vector<Routines> native_routines([[maybe_unused]] bool with_amx) {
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
  if (!__builtin_cpu_supports("avx512bf16")) return all;
  add_level("avx512-bf16", Format::bf16);
  if (!with_amx || !may_use_amx()) return all;
  add_level("amx", Format::bf16);
  all.back().matrix_unit = amx_unit();
  return all;
#else
  return {neon_routines()};
#endif
}

std::vector<Routines> available_routines(bool with_amx) {
  std::vector<Routines> all = native_routines(with_amx);
  if (all.empty()) return all;
  const std::vector<Routines> emulated = emulated_routines(all.back());
  all.insert(all.begin(), emulated.begin(), emulated.end());
  return all;
}

}  // namespace

std::vector<std::string_view> available_instruction_sets() {
  std::vector<std::string_view> names;
  for (const Routines& routines : available_routines(/*with_amx=*/true)) names.push_back(routines.name);
  return names;
}

Routines choose_routines() {
  const char* variable = std::getenv("CAMSHAFT_CPU_ISA");
  const std::string_view wanted = variable != nullptr ? variable : "";
  const std::vector<Routines> all = available_routines(wanted.empty() || wanted == "amx");
  if (all.empty()) device_error("Camshaft needs a processor with SSSE3");
  if (wanted.empty()) return all.back();
  for (const Routines& routines : all) {
    if (routines.name == wanted) return routines;
  }
  invalid("CAMSHAFT_CPU_ISA is \"{}\", but this processor runs only: {}", wanted, join(available_instruction_sets()));
}

}  // namespace camshaft::cpu
