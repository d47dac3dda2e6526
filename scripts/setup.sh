#!/usr/bin/env bash
# Installs what Camshaft needs, makes .venv, and builds the library, the command and the Python package into build/.
# Afterwards `source .venv/bin/activate` gives both the command and the package. Only what has changed is done again.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh ca-certificates cmake g++ ninja-build python3-dev python3-venv \
  flatbuffers-compiler libcli11-dev libflatbuffers-dev libfmt-dev libgmock-dev libgtest-dev libhwy-dev \
  libprotozero-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev

[ -x .venv/bin/pip ] || python3 -m venv .venv
scripts/pip-install.sh

cmake --preset release --log-level=WARNING -DCAMSHAFT_TESTS=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python"
cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target camshaft_cli camshaft_python

# The environment uses this build, where `pip install .` would compile everything a second time.
echo "$PWD/build/python" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/camshaft.pth"
ln -sf ../../build/bin/camshaft .venv/bin/camshaft
