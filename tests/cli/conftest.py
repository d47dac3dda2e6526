import numpy as np
import pytest

pytest.register_assert_rewrite("command")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def difference():
    """Leaves model.onnx, which computes y = a - b, and its inputs a.npy and b.npy. Returns y."""
    from command import save_difference

    save_difference("model.onnx")
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.full((2, 3), 0.5, np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b)
    return a - b
