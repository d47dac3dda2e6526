"""Camshaft compiles a neural network into an engine, and runs it on a CPU or an NVIDIA GPU.

The library's log goes to the `logging` logger named "camshaft".
"""

import atexit

from camshaft import _core
from camshaft._engine import Context, Engine, Summary, TensorInfo, build, load
from camshaft._errors import Error

__all__ = ["Context", "Engine", "Error", "Summary", "TensorInfo", "build", "load"]
__version__: str = _core.version

_core.forward_log(True)
atexit.register(_core.forward_log, False)
