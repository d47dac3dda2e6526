#!/usr/bin/env bash
# scripts/fuzz.sh READER [SECONDS] [CORPUS] fuzzes a file reader under AddressSanitizer and UBSan, for 15 minutes
# unless told otherwise. It goes on from CORPUS/READER, and leaves findings beside that. Run scripts/test.sh first.
set -euo pipefail
corpus=$(realpath --canonicalize-missing "${3:-$(dirname "$0")/../build-fuzz/corpus}")
cd "$(dirname "$0")/.."
reader=${1:?name a reader: onnx, connx, engine, cache or tensors}

scripts/sanitized.sh fuzz fuzz_readers
[ -d "$corpus/$reader" ] ||
  PYTHONPATH=tests:${PYTHONPATH:-} "${VENV:-.venv}/bin/python" tests/fuzz/seeds.py "$reader" "$corpus/$reader"
# libFuzzer puts the C++ runtime ahead of the sanitizer's, which has to come first.
LD_PRELOAD="$(clang++-22 --print-resource-dir)/lib/linux/libclang_rt.asan-$(uname -m).so" \
  CAMSHAFT_FUZZ_READER=$reader CAMSHAFT_MEMORY_LIMIT=64M UBSAN_OPTIONS=print_stacktrace=1 build-fuzz/bin/fuzz_readers \
  -max_total_time="${2:-900}" -max_len=16384 -timeout=120 -artifact_prefix="$corpus/$reader-" "$corpus/$reader"
