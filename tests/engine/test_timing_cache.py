from concurrent.futures import ThreadPoolExecutor

import pytest

import camshaft
from small_models import encoder, normal, parse


def convolution(channels=32):
    """Every device has several ways to compute this."""
    text = f"g (float[n, {channels}, 12, 12] x) => (float[] y) {{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }}"
    return parse(text, w=normal(32, channels, 3, 3))


def build(cache, device="cpu", channels=32, **options):
    """The engine, and whether it had to time anything."""
    stages = set()
    engine = camshaft.build(
        convolution(channels), device=device, timing_cache=cache, progress=lambda stage, _: stages.add(stage), **options
    )
    return engine, "timing tactics" in stages


def test_a_second_build_times_nothing_and_gives_the_same_bytes(device, tmp_path):
    cache = tmp_path / "timings"
    first, timed = build(cache, device)
    assert timed
    before = cache.stat()
    second, timed = build(cache, device)
    assert not timed
    assert second.serialize() == first.serialize()
    assert cache.stat().st_ino == before.st_ino


def test_an_engine_takes_only_its_own_entries(device, tmp_path):
    cache = tmp_path / "timings"
    first, _ = build(cache, device)
    build(cache, device, channels=48)
    assert build(cache, device)[0].serialize() == first.serialize()


def test_builds_at_once_all_leave_their_entries(tmp_path):
    shapes = [{"x": (n, 32, 12, 12)} for n in range(1, 7)]
    with ThreadPoolExecutor(len(shapes)) as pool:
        assert all(timed for _, timed in pool.map(lambda each: build(tmp_path / "timings", shapes=each), shapes))
    assert not build(tmp_path / "timings", shapes=shapes)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["timings"]


@pytest.mark.parametrize(
    "damage", [lambda d: d[:20], lambda d: d[:-1], lambda d: d[:-9] + b"!" + d[-8:], lambda d: d[1:]]
)
def test_a_damaged_cache_is_rebuilt(damage, tmp_path):
    cache = tmp_path / "timings"
    build(cache)
    cache.write_bytes(damage(cache.read_bytes()))
    engine, timed = build(cache)
    assert timed
    assert "the timing cache is rebuilt" in engine.summary.notes[0]
    engine, timed = build(cache)
    assert (timed, engine.summary.notes) == (False, ())


def test_another_file_is_never_lost(tmp_path):
    path = tmp_path / "file"
    for contents, message in [(encoder(), "ONNX model"), (build(None)[0].serialize(), "Camshaft engine")]:
        path.write_bytes(contents)
        with pytest.raises(camshaft.Error, match=f"{message}, not a timing cache"):
            build(path)
        assert path.read_bytes() == contents
    path.write_text("my notes")
    assert "file.damaged" in build(path)[0].summary.notes[0]
    assert (tmp_path / "file.damaged").read_text() == "my notes"


def test_a_cache_that_cannot_be_written_does_not_fail_the_build(tmp_path):
    assert "the timing cache was not saved" in build(tmp_path / "absent" / "timings")[0].summary.notes[0]
