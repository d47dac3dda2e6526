import re
from pathlib import Path

from small_models import decoder


def test_the_manuals_samples_run(find_model, tmp_path, monkeypatch, capsys):
    (tmp_path / "model.onnx").symlink_to(find_model("minilm/onnx/model.onnx"))
    (tmp_path / "decoder.onnx").write_bytes(decoder())
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "(1, 3, 384)\n"
