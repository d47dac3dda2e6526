"""Times Camshaft beside its peers: `python -m bench --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
