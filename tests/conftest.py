import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def cuda():
    """The name of the GPU device. Skips the test where no GPU can be used."""
    import camshaft
    from small_models import parse

    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    if camshaft.build(model, device="auto").summary.device.startswith("cpu"):
        with pytest.raises(camshaft.Error) as problem:
            camshaft.build(model, device="cuda")
        pytest.skip(f"cuda is not tested: {problem.value}")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Runs a test once on each kind of device."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def find_model():
    """Gives the path of a file in the folder that CAMSHAFT_MODELS names. Skips the test where it is absent."""

    def find(name):
        folder = os.environ.get("CAMSHAFT_MODELS")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"needs {name} in the folder that CAMSHAFT_MODELS names")
        return Path(folder) / name

    return find
