"""Networks, their values and their nodes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from camshaft import _core
from camshaft._arguments import Bytes, Path, encode_path
from camshaft._arrays import CONTAINERS, from_tensor, numpy_dtype
from camshaft._cancel import Cancelled
from camshaft._errors import Error, raises_error
from camshaft.net._conversion import from_attributes, to_attribute, to_dtype, to_tensor, users_code

Operand = Any
"""A `Value`, a `Size`, an array, a list, or a number, which takes the type of the value beside it."""
InputShape = Sequence[int | str | None]
Axes = int | Sequence[int] | None
Binary = Callable[[Any, Operand], "Value"]

_END = np.iinfo(np.int64).max


def to_term(operand: Operand) -> _core.Term:
    if isinstance(operand, Size):
        operand = operand.value()
    if isinstance(operand, np.number):
        operand = operand.item()
    if operand is None or isinstance(operand, Value):
        return _core.Term(handle_of(operand))
    return _core.Term(operand if type(operand) in (int, float) else to_tensor(operand, "an operand"))


def handle_of(value: "Value | None") -> _core.Value:
    if value is not None and not isinstance(value, Value):
        raise Error(f"a value of a network is needed, not a {type(value).__name__}; see add_weight and add_constant")
    return _core.Value() if value is None else value._handle


def optional_value(handle: _core.Value) -> "Value | None":
    return Value(handle) if handle else None


def make(kind: str, *operands: Operand, **attributes: Any) -> "Value":
    """Adds a node to the network of its operands."""
    typed = [each for each in operands[kind == "Where" :] if isinstance(each, Value)]

    def as_number(size: Size) -> "Value":
        """Like any number, it takes the type of the value beside it."""
        return make("CastLike", size.value(), typed[0]) if typed else size.value()

    values = [as_number(each) if isinstance(each, Size) else each for each in operands]
    for each in values:
        if isinstance(each, Value):
            return each.network.apply(kind, *values, **attributes)
    raise Error(f"{kind} needs a value of a network among its operands")


def _is_bool(value: "Value") -> bool:
    return value.has_type and value.dtype.kind == "b"


def _is_integer(operand: Operand) -> bool:
    return isinstance(operand, Size) or (isinstance(operand, Value) and operand.dtype.kind in "iu")


def _divide(a: Operand, b: Operand) -> "Value":
    has_float = any(isinstance(each, Value) and not _is_integer(each) for each in (a, b))

    def as_float(operand: Operand) -> Operand:
        follows = has_float and isinstance(operand, Size)  # `make` gives it the other's type.
        return make("Cast", operand, to=np.float32) if _is_integer(operand) and not follows else operand

    return make("Div", as_float(a), as_float(b))


def _floor_divide(a: Operand, b: Operand) -> "Value":
    if not (_is_integer(a) or _is_integer(b)):
        return make("Floor", make("Div", a, b))
    remainder = make("Mod", a, b)
    if not remainder.has_type or remainder.dtype not in (np.int8, np.int16, np.int32):
        return make("Div", make("Sub", a, remainder), b)  # Sizes stay symbolic in this form.
    # In a narrower type that difference overflows. Div rounds towards zero, which is up where the remainders differ.
    rounded_up = ~make("Equal", remainder, make("Mod", a, b, fmod=1))
    return make("Div", a, b) - rounded_up.astype(remainder.dtype)


def _modulo(a: Operand, b: Operand) -> "Value":
    return make("Mod", a, b) if _is_integer(a) or _is_integer(b) else make("Sub", a, _floor_divide(a, b) * b)


def _both_ways(operation: str | Binary) -> tuple[Binary, Binary]:
    """The methods for an operator and for its reflection."""

    def apply(a: Any, b: Operand) -> "Value":
        return make(operation, a, b) if isinstance(operation, str) else operation(a, b)

    return apply, lambda a, b: apply(b, a)


def _axes(axes: Axes) -> list[int]:
    return [] if axes is None else [operator.index(axis) for axis in np.ravel(axes)]


def _unpacked(items: tuple[Any, ...]) -> Sequence[Any]:
    """NumPy takes both `reshape(2, 3)` and `reshape((2, 3))`."""
    return items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else items


class Size(str):
    """A size that varies. It reads as its formula, such as "2*batch", and computes as a Python integer would."""

    _of: "Value"
    _axis: int

    def value(self) -> "Value":
        return self._of.size(self._axis)

    __add__, __radd__ = _both_ways("Add")  # type: ignore[assignment]
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")  # type: ignore[assignment]
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_modulo)  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return -self.value()


class Value:
    """A tensor of a network: an input, a weight, a constant or a node's result.

    Operators, indices and methods are NumPy's, except that `==` tells whether two are the same value.
    """

    __array_ufunc__ = None  # An array on the left then leaves the operator to this class.
    __iter__ = None

    def __init__(self, handle: _core.Value) -> None:
        self._handle = handle

    @property
    def network(self) -> "Network":
        return Network._over(self._handle.network())

    @property
    def name(self) -> str:
        """Unique in the network. Inputs and weights go by it in the engine."""
        return self._handle.name()

    @name.setter
    @raises_error
    def name(self, name: str) -> None:
        self._handle.set_name(name)

    @property
    def has_type(self) -> bool:
        """False where the type shows only in running, as after an input of unknown rank. Asking then raises."""
        return self._handle.has_type()

    @property
    def dtype(self) -> np.dtype[Any]:
        name = self._handle.dtype().name
        return np.dtype(object) if name in CONTAINERS else numpy_dtype(name)

    @property
    def shape(self) -> tuple[int | Size, ...]:
        shape: list[int | Size] = list(self._handle.shape())
        for axis, name in enumerate(self._handle.size_names()):
            if shape[axis] == -1:
                shape[axis] = size = Size(name)
                size._of, size._axis = self, axis
        return tuple(shape)

    @property
    def ndim(self) -> int:
        return len(self._handle.shape())

    @raises_error
    def size(self, axis: int) -> "Value":
        """One size as an int64 of rank 0. Arithmetic on sizes is symbolic, and takes no time in a run."""
        return Value(self._handle.size(axis))

    @property
    def is_weight(self) -> bool:
        return self._handle.is_weight()

    def read(self) -> NDArray[Any] | None:
        """A copy of a weight's values, or of those that follow from constants and fixed sizes. Otherwise None."""
        tensor = self._handle.read()
        return None if tensor is None else from_tensor(tensor)

    @raises_error
    def write(self, values: Any) -> None:
        """Gives a weight or a constant new values, of any type and shape."""
        self._handle.write(to_tensor(values, f'"{self.name}"'))

    @property
    def producer(self) -> "Node | None":
        """None for an input, a weight or a constant."""
        node = self._handle.producer()
        return Node(node) if node else None

    @property
    def users(self) -> list["Node"]:
        return [Node(node) for node in self._handle.users()]

    def astype(self, dtype: DTypeLike) -> "Value":
        return make("Cast", self, to=np.dtype(dtype))

    @raises_error
    def reshape(self, *shape: Any) -> "Value":
        return Value(_core.reshape(self._handle, [to_term(size) for size in _unpacked(shape)]))

    @raises_error
    def transpose(self, *order: Any) -> "Value":
        return Value(_core.transpose(self._handle, _unpacked(order))) if order else make("Transpose", self)

    @property
    def T(self) -> "Value":  # noqa: N802
        return self.transpose()

    def squeeze(self, axis: int | Sequence[int]) -> "Value":
        return make("Squeeze", self, _axes(axis)) if _axes(axis) else self

    @raises_error
    def take(self, indices: Operand, axis: int) -> "Value":
        return Value(_core.take(self._handle, to_term(indices), axis))

    def clip(self, lowest: Operand = None, highest: Operand = None) -> "Value":
        above = self if lowest is None else make("Max", self, lowest)
        return above if highest is None else make("Min", above, highest)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return (self.astype(np.int64) if _is_bool(self) else self)._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        terms = self.astype(np.float32) if _is_integer(self) or _is_bool(self) else self
        return terms._reduce("ReduceMean", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("ReduceMax", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("ReduceMin", axis, keepdims)

    def argmax(self, axis: int, keepdims: bool = False) -> "Value":
        return make("ArgMax", self, axis=axis, keepdims=keepdims)

    def _reduce(self, kind: str, axis: Axes, keepdims: bool) -> "Value":
        return make(kind, self, _axes(axis), keepdims=keepdims, noop_with_empty_axes=axis is not None)

    @raises_error
    def __getitem__(self, key: Any) -> "Value":
        parts = list(key) if isinstance(key, tuple) else [key]
        indices = [part for part in parts if part is not None and part is not ... and not isinstance(part, slice)]
        if len(indices) > 1 and not all(isinstance(index, int | np.integer) for index in indices):
            raise Error("an array of indices cannot stand beside other indices; use take, or GatherND", "unsupported")
        result, axis = self, 0
        for place, part in enumerate(parts):
            if part is ...:
                axis = result.ndim - len([later for later in parts[place + 1 :] if later is not None])
            elif part is None:
                result, axis = make("Unsqueeze", result, [axis]), axis + 1
            elif isinstance(part, slice):
                result, axis = result._slice(axis, part), axis + 1
            else:
                result = result.take(part, axis)
                axis += part.ndim if isinstance(part, Value) else np.ndim(part)
        return result

    def _slice(self, axis: int, part: slice) -> "Value":
        step = 1 if part.step is None else operator.index(part.step)
        if part.start is None and part.stop is None and step == 1:
            return self
        start = part.start if part.start is not None else (0 if step > 0 else -1)
        stop = part.stop if part.stop is not None else (_END if step > 0 else -_END)
        return Value(_core.slice(self._handle, axis, to_term(start), to_term(stop), step))

    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_modulo)
    __pow__, __rpow__ = _both_ways("Pow")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __and__, __rand__ = _both_ways("And")
    __or__, __ror__ = _both_ways("Or")
    __lt__, __gt__ = _both_ways("Less")
    __le__, __ge__ = _both_ways("LessOrEqual")

    def __neg__(self) -> "Value":
        return make("Neg", self)

    def __abs__(self) -> "Value":
        return make("Abs", self)

    def __invert__(self) -> "Value":
        return make("Not", self)

    def __bool__(self) -> bool:
        raise Error(f"{self._handle.text()} is neither true nor false while the network is defined; see where")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._handle.same(other._handle)

    def __hash__(self) -> int:
        return self._handle.id()

    def __repr__(self) -> str:
        return f"<Value {self._handle.text()}>"


class Node:
    """An ONNX operator or a custom one, with its operands."""

    def __init__(self, handle: _core.Node) -> None:
        self._handle = handle

    @property
    def name(self) -> str:
        return self._handle.name()

    @name.setter
    @raises_error
    def name(self, name: str) -> None:
        self._handle.set_name(name)

    @property
    def kind(self) -> str:
        return self._handle.kind()

    @property
    def domain(self) -> str:
        return self._handle.domain()

    @property
    def opset(self) -> int:
        return self._handle.opset()

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of those that are given, except for branches and bodies."""
        return from_attributes(self._handle.attributes())

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Values, with None for one that is left out."""
        return tuple(map(optional_value, self._handle.inputs()))

    @property
    def outputs(self) -> tuple[Any, ...]:
        return tuple(map(optional_value, self._handle.outputs()))

    @raises_error
    def set_input(self, index: int, value: Value | None) -> None:
        """Makes this node alone read another value."""
        self._handle.set_input(index, handle_of(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._handle.same(other._handle)

    def __hash__(self) -> int:
        return self._handle.id()

    def __repr__(self) -> str:
        return f'<Node "{self.name}" ({self.kind})>'


class Body(NamedTuple):
    """An attribute that is a branch or a loop's body: the nodes that lead from `inputs` to `outputs`.

    All else that they read is computed outside. An input is from `add_argument`, or else only marks where the body
    starts.
    """

    inputs: Sequence[Value]
    outputs: Sequence[Value]


def _input_sizes(shape: InputShape) -> list[int | str]:
    if isinstance(shape, str):
        raise Error(f'a shape must look like ("batch", 3), not {shape!r}')
    return [-1 if size is None else str(size) if isinstance(size, str) else operator.index(size) for size in shape]


class Network:
    """A model to build. Each call infers types and symbolic sizes, and a mistake raises there and changes nothing."""

    def __init__(self) -> None:
        self._handle = _core.Network()

    @staticmethod
    def _over(handle: _core.Network) -> "Network":
        network = object.__new__(Network)
        network._handle = handle
        return network

    def clone(self) -> "Network":
        """A network that can be edited apart from this one."""
        return Network._over(self._handle.clone())

    @raises_error
    def add_input(self, name: str, dtype: DTypeLike, shape: InputShape) -> Value:
        """A size that varies is a name, or None."""
        return Value(self._handle.add_input(name, to_dtype(dtype), _input_sizes(shape)))

    @raises_error
    def add_argument(self, dtype: DTypeLike, shape: InputShape) -> Value:
        """An input of a `Body`, of the type that it has in the first iteration."""
        return Value(self._handle.add_argument(to_dtype(dtype), _input_sizes(shape)))

    @raises_error
    def add_weight(self, name: str, values: Any) -> Value:
        """A copy of a learned tensor, which engines list and can refit."""
        return Value(self._handle.add_weight(name, to_tensor(values, f'the weight "{name}"')))

    @raises_error
    def add_constant(self, values: Any) -> Value:
        """A copy of `values`, which building may fold, and use as sizes or axes."""
        return Value(self._handle.add_constant(to_tensor(values, "a constant")))

    @raises_error
    def add_node(
        self,
        kind: str,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        opset: int = 29,
        name: str = "",
    ) -> Node:
        """Adds any operator, with inputs and attributes as ONNX or a custom operator defines them.

        Args:
            opset: The version of the domain. Each node has its own.
            name: What errors and reports call the node. By default the kind and a number.
        """
        plain, bodies = {}, {}
        for key, value in (attributes or {}).items():
            if isinstance(value, Body):
                bodies[key] = (list(map(handle_of, value.inputs)), list(map(handle_of, value.outputs)))
            elif value is not None:
                plain[key] = to_attribute(key, value)
        terms = [to_term(operand) for operand in inputs]
        return Node(self._handle.add_node(kind, terms, plain, outputs, domain, opset, name, bodies))

    def apply(self, kind: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Adds any operator of ONNX's own domain that has one output, and returns that."""
        return Value(self.add_node(kind, inputs, attributes)._handle.outputs()[0])

    @raises_error
    def set_output(self, name: str, value: Value) -> None:
        """Adds an output, or gives the one of this name another value."""
        self._handle.set_output(name, handle_of(value))

    @raises_error
    def set_metadata(self, key: str, value: str) -> None:
        self._handle.set_metadata(key, value)

    @property
    def inputs(self) -> dict[str, Value]:
        """Without those that edits have cut off."""
        return {value.name(): Value(value) for value in self._handle.inputs()}

    @property
    def outputs(self) -> dict[str, Value]:
        return {output.name: Value(output.value) for output in self._handle.outputs()}

    @property
    def weights(self) -> dict[str, Value]:
        """Those that the outputs need, in branches and loops too."""
        return {value.name(): Value(value) for value in self._handle.weights()}

    @property
    def nodes(self) -> list[Node]:
        """Those that the outputs need, each after those that it reads. A branch or a loop is one node."""
        return [Node(node) for node in self._handle.nodes()]

    @raises_error
    def find(self, name: str) -> Value:
        """The output of this name, or else any value."""
        return Value(self._handle.find(name))

    @raises_error
    def replace(self, old: Value, fresh: Value) -> None:
        """Nodes and outputs read `fresh` in place of `old`, except for the nodes that `fresh` is itself computed by."""
        self._handle.replace(handle_of(old), handle_of(fresh))

    @raises_error
    def remove_output(self, name: str) -> None:
        self._handle.remove_output(name)

    @raises_error
    def set_input_shape(self, input: str, shape: InputShape) -> None:
        self._handle.set_input_shape(input, _input_sizes(shape))

    @raises_error
    def fix_size(self, name: str, size: int) -> None:
        """Fixes every size of the inputs that has this name."""
        self._handle.fix_size(name, size)

    def verify(self) -> None:
        """Raises unless every node suits its inputs, as after an edit some may not."""
        self._handle.verify()

    @raises_error
    def run_pass(self, function: Callable[["Network"], Any], name: str | None = None) -> Any:
        """Runs a pass, verifies the network, and returns what the pass did.

        If either fails, the error names the pass, and its edits are undone.
        """
        results, failures = [], []

        def call() -> None:
            with users_code():
                try:
                    results.append(function(self))
                except BaseException as failure:
                    failures.append(failure)
                    raise

        try:
            self._handle.run_pass(name or getattr(getattr(function, "func", function), "__name__", "unnamed"), call)
        except Error as error:
            if failures and (isinstance(failures[0], Cancelled) or not isinstance(failures[0], Exception)):
                raise failures[0] from None
            raise error from next(iter(failures), None)
        return results[0]

    def __copy__(self) -> "Network":
        return self.clone()

    def __deepcopy__(self, memo: object) -> "Network":
        return self.clone()

    def __str__(self) -> str:
        return self._handle.text()

    def __repr__(self) -> str:
        return f"<camshaft.net.Network {list(self.inputs)} -> {list(self.outputs)}>"


@raises_error
def import_network(model: Path | Bytes) -> Network:
    """Reads a model as `build` does, but it may have nodes that Camshaft cannot run, so long as edits remove them.

    The file stays open, for its weights, for as long as the network exists.
    """
    if isinstance(model, Bytes):
        return Network._over(_core.import_bytes(bytes(model)))
    return Network._over(_core.import_file(encode_path(model)))
