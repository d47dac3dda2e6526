camshaft_component(cpu)

# All of this folder runs on every inference. -O3 would double its build time and gain nothing but the vectoriser.
target_compile_options(camshaft_cpu PRIVATE
  $<$<CONFIG:Release>:-O2> -ftree-vectorize
  # Only the multiply-adds that are written as such are fused, so results do not hang on how a loop was compiled.
  -ffp-contract=off -fno-trapping-math -fno-math-errno
  # The micro-kernel reads every format's words as floats.
  -fno-strict-aliasing)
if(CAMSHAFT_SANITIZE)
  file(GLOB routines simd/*.cpp)
  set_source_files_properties(${routines} PROPERTIES COMPILE_DEFINITIONS CAMSHAFT_SANITIZED)
endif()
# The micro-kernel's loop just fits two cache lines, and is slower where it falls across three.
set_source_files_properties(simd/avx2.cpp PROPERTIES COMPILE_OPTIONS -falign-loops=64)
