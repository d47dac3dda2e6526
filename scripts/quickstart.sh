#!/usr/bin/env bash
# Builds Camshaft, fetches MiniLM, builds an engine from it and compares a few sentences, or those given as arguments.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
.venv/bin/pip install --quiet --disable-pip-version-check -r examples/requirements.txt
.venv/bin/python examples/similarity.py --engine build/minilm.engine "$@"
