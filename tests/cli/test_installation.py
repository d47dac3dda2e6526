"""Builds examples/cpp against an installation that has been moved."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import PROGRAM, needs_command

pytestmark = needs_command
EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"


def output_of(*words):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build = Path(PROGRAM).resolve().parents[1]
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the camshaft command on the PATH is not in a build folder")
    folder = tmp_path_factory.mktemp("installation")
    output_of("cmake", "--install", build, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved here")


def check_example(program):
    np.savez("inputs.npz", a=np.load("a.npy"), b=np.load("b.npy"))
    assert output_of(program, "model.onnx", "model.engine", "inputs.npz") == "y: f32[2, 3] -0.5 0.5 1.5 2.5 3.5 4.5\n"


def test_cmake_package(prefix, difference):
    output_of("cmake", "-G", "Ninja", "-S", EXAMPLE, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    check_example("build/infer")


def test_config(prefix, difference):
    flags = shlex.split(output_of(prefix / "bin" / "camshaft", "config", "--cxxflags", "--libs"))
    assert f"-I{prefix}/include" in flags
    output_of("c++", EXAMPLE / "infer.cpp", "-o", "infer", *flags)
    check_example("./infer")


def test_the_library_needs_only_the_runtime(prefix):
    lines = output_of("readelf", "--dynamic", prefix / "lib" / "libcamshaft.so").splitlines()
    needed = [line.split("[")[1] for line in lines if "(NEEDED)" in line]
    assert needed and all(name.startswith(("libc.", "libm.", "libstdc++.", "libgcc_s.", "ld-linux")) for name in needed)
