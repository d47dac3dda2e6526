"""Python's types, attributes and exceptions as the bindings of networks take them."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from camshaft import _core
from camshaft._arrays import dense_tensor, from_tensor, library_dtype
from camshaft._errors import Error


def to_dtype(dtype: DTypeLike) -> _core.DType:
    name = library_dtype(np.dtype(dtype))
    if name is None:
        raise Error(f"a network has no tensors of {np.dtype(dtype)}")
    return _core.DType[name]


def to_tensor(values: Any, subject: str) -> _core.Tensor:
    """Python's own numbers become int64 or float32."""
    is_plain = type(values) in (list, tuple, int)
    is_integer = is_plain and (np.size(values) == 0 or np.asarray(values).dtype.kind == "i")
    return dense_tensor(values, "i64" if is_integer else "f32", subject)


def to_attribute(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.dtype | type):
        return to_dtype(value)
    if isinstance(value, list | tuple):
        items = np.asarray(value)
        if items.ndim != 1 or items.dtype.kind not in "biufU":
            raise Error(f'the attribute "{name}" must be a flat list of numbers or of strings, not {value!r}')
        return (items.astype(np.int64) if items.dtype.kind == "b" else items).tolist()
    if isinstance(value, int):
        return int(value)
    return value if isinstance(value, float | str) else to_tensor(value, f'the attribute "{name}"')


def from_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: from_tensor(each) if isinstance(each, _core.Tensor) else each for name, each in attributes.items()}


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """Turns what a user's function raises into an `Error`, to which the library adds the node or the pass."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        raise Error(message.encode(errors="replace").decode()) from error
