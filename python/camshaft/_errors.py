"""The package's one exception."""

import functools
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

Kind = Literal["invalid", "unsupported", "device", "internal"]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Error(Exception):
    """Every failure. `kind` says whose it is: the request's, a gap in Camshaft, the device's, or a bug in Camshaft."""

    __module__ = "camshaft"

    def __init__(self, message: str, kind: Kind = "invalid") -> None:
        super().__init__(message)
        self.kind = kind


def raises_error(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Turns what NumPy and the bindings raise for unfit arguments, or for lack of memory, into an `Error`."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Error:  # Some are ValueErrors too.
            raise
        except (BufferError, TypeError, ValueError, OverflowError) as error:
            raise Error(f"{function.__name__}: {error}") from error
        except MemoryError as error:
            raise Error("out of host memory", "device") from error

    return call
