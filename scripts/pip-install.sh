#!/usr/bin/env bash
# Installs into .venv what pyproject.toml needs for building and running, and the named extras, but not Camshaft itself.
set -euo pipefail
cd "$(dirname "$0")/.."

.venv/bin/python - "$@" <<'PYTHON'
import subprocess, sys, tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
wanted = settings["build-system"]["requires"] + settings["project"]["dependencies"]
for extra in sys.argv[1:]:
    wanted += settings["project"]["optional-dependencies"][extra]
sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *wanted]))
PYTHON
