"""NumPy's files go in and out through a model that changes nothing."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import call, fail, needs_command, save_identity, succeed
from onnx import TensorProto, helper

pytestmark = needs_command
CUBE = np.arange(24).reshape(2, 3, 4)
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
WORDS = np.array([["", "plain"], ["naïve 模型", "🙂"]])


def pass_through(path, expected, dtype=None):
    save_identity("model.onnx", [None] * expected.ndim, dtype or helper.np_dtype_to_tensor_dtype(expected.dtype))
    succeed("run", "model.onnx", f"x={path}", "-o", "out", "--device", "cpu")
    np.testing.assert_array_equal(np.load("out/y.npy"), expected, strict=True)


@pytest.mark.parametrize("code", NUMBERS)
def test_numbers_big_endian_and_in_fortran_order(code):
    np.save("x.npy", np.asfortranarray(CUBE.astype(">" + code)))
    pass_through("x.npy", CUBE.astype(code))


@pytest.mark.parametrize("shape", [(), (5,), (0,), (3, 0, 2)])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_shapes_and_versions(shape, version):
    array = np.full(shape, 1.5, np.float32)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    pass_through("x.npy", array)


@pytest.mark.parametrize("saved", [WORDS, np.asfortranarray(WORDS.astype(">U20")), np.char.encode(WORDS, "utf-8")])
def test_strings(saved):
    np.save("x.npy", saved)
    pass_through("x.npy", WORDS, TensorProto.STRING)


@pytest.mark.parametrize(("dtype", "code"), [(TensorProto.BFLOAT16, "f4"), (TensorProto.INT4, "i1")])
def test_types_that_numpy_lacks_are_widened(dtype, code):
    array = np.array([-8, 0, 7], code)
    np.save("x.npy", array)
    pass_through("x.npy", array, dtype)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_archives(save, zip64, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)  # the records of an archive of over 4 GiB
    array = np.arange(100_000) % 7
    save("x.npz", other=CUBE, x=array)
    pass_through("x.npz", array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}], object), "pickled"),
        (np.zeros(1, [("a", "f4")]), "named fields"),
        (np.zeros(1, "V2"), "float32"),
        (np.zeros(1, np.complex64), "c8"),
    ],
)
def test_unusable_types(array, cause):
    save_identity("model.onnx", [1])
    np.save("x.npy", array)
    message = fail("run", "model.onnx", "x.npy")
    assert '"x.npy"' in message and cause in message


def test_a_header_that_promises_too_much():
    save_identity("model.onnx", [None])
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)})
    assert "truncated" in fail("run", "model.onnx", "x.npy")


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez), ("x.npz", np.savez_compressed)])
def test_damage(name, save):
    save_identity("model.onnx", [None])
    save(name, np.arange(8, dtype=np.float32))
    whole, right = Path(name).read_bytes(), succeed("run", "model.onnx", name)
    for size in range(0, len(whole), 11):
        Path(name).write_bytes(whole[:size])
        assert name in fail("run", "model.onnx", name, "--device", "cpu")
    for at in range(0, len(whole), 5):
        Path(name).write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        done = call("run", "model.onnx", name, "--device", "cpu")
        # Only an archive has a checksum.
        assert done.returncode == 1 or (done.returncode == 0 and (done.stdout == right or name == "x.npy"))
