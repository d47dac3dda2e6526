"""Conversion between NumPy's arrays and the library's tensors."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft._core import Tensor, TensorInfo
from camshaft._dlpack import host_buffer
from camshaft._errors import Error

CONTAINERS = ("sequence", "optional")

# The library's name for each type, and NumPy's.
_PLAIN_TYPES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "string": "object",
}
# Those that the package ml_dtypes adds to NumPy.
_NARROW_TYPES = {
    "i2": "int2",
    "u2": "uint2",
    "i4": "int4",
    "u4": "uint4",
    "f4e2m1": "float4_e2m1fn",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "bf16": "bfloat16",
}
NUMPY_NAMES = _PLAIN_TYPES | _NARROW_TYPES
_LIBRARY_TYPES = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}
# The library keeps these as whole bytes, while ml_dtypes uses only a byte's low bits.
_WIDENED_TYPES = {"i2": np.int8, "i4": np.int8, "u2": np.uint8, "u4": np.uint8}


@functools.cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in _PLAIN_TYPES:
        return np.dtype(_PLAIN_TYPES[dtype])
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), _NARROW_TYPES[dtype]))  # type: ignore[no-any-return]
    except (ImportError, AttributeError):
        raise Error(f"NumPy has no {_NARROW_TYPES[dtype]}: pip install -U ml_dtypes", "unsupported") from None


@functools.cache
def library_dtype(dtype: np.dtype[Any]) -> str | None:
    return "string" if dtype.kind in "OSTU" else _LIBRARY_TYPES.get(dtype.name)


def _encode(text: object, subject: str) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogateescape")
    if isinstance(text, bytes):
        return bytes(text)
    raise Error(f"{subject} is an array of objects, which must all be strings, but one is a {type(text).__name__}")


def as_declared_type(value: Any, dtype: str, subject: str) -> NDArray[Any]:
    """Python's numbers have no width, so they take the declared one, unless that would change their kind."""
    # NumPy's own strings would drop trailing zero bytes, and turn the numbers among them into text.
    array = np.asarray(value, object if dtype == "string" else None)
    declared = numpy_dtype(dtype)
    if array.dtype == declared:
        return array
    if array.size == 0 or (array.dtype.kind in "iuf" and dtype.startswith(("f", "bf"))):
        return array.astype(declared)
    if array.dtype.kind in "iu" and dtype.startswith(("i", "u")):
        converted = array.astype(declared)
        if not np.array_equal(converted.astype(object), array.astype(object)):
            raise Error(f"{subject} has values that do not fit its type, {dtype}")
        return converted
    return array


def dense_tensor(value: Any, declared: str, subject: str) -> Tensor:
    if type(value) in (list, tuple, int, float):
        value = as_declared_type(value, declared, subject)
    elif value is None:
        raise Error(f"{subject} must be an array, not None")
    elif type(value) is not np.ndarray and (buffer := host_buffer(value, subject)):
        return Tensor.of_numbers(
            buffer.dtype, buffer.shape, np.require(buffer.bits(), None, "A").ravel().view(np.uint8)
        )
    array = np.asarray(value)
    dtype = library_dtype(array.dtype)
    if dtype is None:
        raise Error(f"{subject} must be {declared}, not {array.dtype}")
    if dtype == "string":
        return Tensor.of_strings(array.shape, [_encode(text, subject) for text in array.flat])
    if dtype in _WIDENED_TYPES:
        array = array.astype(_WIDENED_TYPES[dtype])
    elif not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    return Tensor.of_numbers(dtype, array.shape, array.ravel().view(np.uint8))


def _sequence_tensor(value: Any, declared: str, subject: str) -> Tensor:
    if not isinstance(value, list | tuple):
        raise Error(f"{subject} is a sequence, so it must be a list of arrays, not a {type(value).__name__}")
    return Tensor.of_items("sequence", [dense_tensor(item, declared, subject) for item in value])


def to_tensor(value: Any, info: TensorInfo) -> Tensor:
    """An input's value as a tensor, which shares the memory of an array that is dense already."""
    dtype, subject = info.dtype, f'input "{info.name}"'
    if dtype == "sequence":
        return _sequence_tensor(value, info.item_dtype, subject)
    if dtype != "optional":
        return dense_tensor(value, dtype, subject)
    if value is None:
        return Tensor.of_items("optional", [])
    is_sequence = isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
    convert = _sequence_tensor if is_sequence else dense_tensor
    return Tensor.of_items("optional", [convert(value, info.item_dtype, subject)])


def from_tensor(tensor: Tensor) -> Any:
    """An array over the tensor's memory; a list for a sequence; an optional's value, or None."""
    dtype = tensor.dtype
    if dtype in CONTAINERS:
        items = [from_tensor(item) for item in tensor.items()]
        return items if dtype == "sequence" else next(iter(items), None)
    if dtype == "string":
        array = np.array([text.decode(errors="surrogateescape") for text in tensor.strings()], dtype=object)
    elif dtype in _WIDENED_TYPES:
        array = tensor.numbers().view(_WIDENED_TYPES[dtype]).astype(numpy_dtype(dtype))
    else:
        array = tensor.numbers().view(numpy_dtype(dtype))
    return array.reshape(tensor.shape)
