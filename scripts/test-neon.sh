#!/usr/bin/env bash
# Cross-compiles the CPU's tests for 64-bit Arm and runs them under QEMU. Run scripts/setup.sh first.
# Arguments go to the tests, such as --gtest_filter='Conv.*'.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh g++-aarch64-linux-gnu googletest qemu-user
cmake -S tests/cpu/neon -B build-neon -G Ninja --log-level=WARNING --toolchain "$PWD/cmake/aarch64-linux-gnu.cmake"
cmake --build build-neon --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
QEMU_LD_PREFIX=/usr/aarch64-linux-gnu qemu-aarch64 build-neon/cpu_tests "$@"
