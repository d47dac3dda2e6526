#!/usr/bin/env bash
# Checks the named files, or else all, with clang-format, clang-tidy, ruff and mypy. Run scripts/setup.sh first.
# BUILD names a build folder to take compile commands from, and VENV another Python environment than .venv/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=${BUILD:-build-sanitize} tools=${VENV:-.venv}/bin

if [ $# -gt 0 ]; then
  paths=$(realpath --canonicalize-existing --relative-to="$root" "$@")
else
  paths=.
fi
cd "$root"
mapfile -t wanted <<<"$paths"
files=$(git -c core.quotePath=false ls-files --cached --others --exclude-standard -- "${wanted[@]}")

"$root/scripts/packages.sh" clang-format-19 clang-tidy-22
"$tools/pip" install --quiet --disable-pip-version-check -r scripts/lint-requirements.txt

status=0
# Runs the command on those of the files whose names match the pattern.
check() {
  local pattern=$1
  shift
  { grep -E "$pattern" <<<"$files" || true; } | xargs --delimiter='\n' --no-run-if-empty "$@" || status=1
}

check '\.(h|cpp|cuh)$' clang-format-19 --dry-run --Werror
check '\.pyi?$' "$tools/ruff" format --check
check '\.pyi?$' "$tools/ruff" check
# pyproject.toml lists what mypy checks: the source, without the tests.
if grep -E '\.pyi?$' <<<"$files" | grep -v '^tests/' >/dev/null; then "$tools/mypy" || status=1; fi
if [ -z "${BUILD:-}" ] && grep '\.cpp$' <<<"$files" >/dev/null; then
  # Clang's own precompiled headers halve the time.
  scripts/sanitized.sh sanitize
  ninja -C "$build" -t targets all | grep -oE '^[^/:][^:]*(\.pch|_generated\.h)' | sort -u |
    xargs ninja -C "$build" --quiet
fi
# Headers are checked through the files that include them. GCC's flags may be unknown to Clang. The programs
# written for TensorRT are no part of the build, so it does not say where their headers are.
check '\.cpp$' --max-args=1 --max-procs="$(nproc)" clang-tidy-22 -p "$build" --quiet \
  --extra-arg=-fno-caret-diagnostics --extra-arg=-Wno-unknown-warning-option \
  --extra-arg="-I$root/tensorrt/include" --extra-arg="-idirafter$root/tensorrt/host-cuda"
exit "$status"
