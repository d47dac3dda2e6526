#!/usr/bin/env bash
# Runs the tests under AddressSanitizer and UBSan, or with --races those of threads under ThreadSanitizer.
# Other arguments go to pytest. Run scripts/test.sh first.
set -euo pipefail
cd "$(dirname "$0")/.."

# The GPU's C++ tests spend their time in NVRTC, which the sanitizers cannot see into.
preset=sanitize runtime=asan programs=(--exclude-regex cuda) chosen=()
if [ "${1:-}" = --races ]; then
  shift
  preset=races runtime=tsan programs=(--tests-regex 'cpu|engine')
  chosen=(-k 'thread or at_once or in_flight' tests/engine)
fi
scripts/sanitized.sh $preset all
build=$PWD/build-$preset

export ASAN_OPTIONS=allocator_may_return_null=1:protect_shadow_gap=0 UBSAN_OPTIONS=print_stacktrace=1
# A forked child starts threads of its own, which ThreadSanitizer would otherwise refuse.
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0 ORT_DISABLE_TELEMETRY=1
status=0
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error "${programs[@]}" || status=$?

# Python leaks by design. The C++ runtime is preloaded too, or the sanitizer could not follow exceptions.
preload="$(clang++-22 --print-resource-dir)/lib/linux/libclang_rt.$runtime-$(uname -m).so libstdc++.so.6"
LD_PRELOAD=$preload ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 PATH=$build/bin:$PATH PYTHONPATH=$build/python \
  CAMSHAFT_RANDOM_COUNT=${CAMSHAFT_RANDOM_COUNT:-60} "${VENV:-.venv}/bin/python" -m pytest --capture=sys \
  --numprocesses "$(nproc)" --dist worksteal -m 'not unsanitized' "${chosen[@]}" "$@" || status=$?
exit "$status"
