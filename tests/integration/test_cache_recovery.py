"""A run succeeds if the compilation cache is corrupt, full or missing."""

import os
import random

import pytest

import riskmc
from support.helpers import make_spike_theta, run_process

EXACT_RUN_ARGUMENTS = ("run", "-k", 5, "--norm", 1, "-e", "james_stein", "--method", "exact")


def flip_one_bit(content):
    return content[:5000] + bytes(byte ^ 1 for byte in content[5000:5001]) + content[5001:]


@pytest.mark.slow
def test_corrupt_cache_files_are_recompiled_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_and_detect_compilation():
        result = run_process(*EXACT_RUN_ARGUMENTS, cwd=tmp_path, env=environment)
        assert result.returncode == 0, result.stderr
        return result.stdout, "Compiling" in result.stderr

    expected_stdout, _ = run_and_detect_compilation()
    for pattern, corrupt_content in (
        ("*.nbi", lambda content: b""),
        ("*.nbc", lambda content: content[:100]),
        ("*.nbc", flip_one_bit),
    ):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(corrupt_content(path.read_bytes()))
        assert run_and_detect_compilation() == (expected_stdout, True)
        assert run_and_detect_compilation() == (expected_stdout, False)


def test_run_succeeds_if_the_cache_disk_is_full(monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", raise_disk_full)
    factor = random.random()  # A random constant guarantees a cache miss.
    table = riskmc.run(
        {"k": 1, "theta": make_spike_theta(0), "estimator": {"rule": f"{factor} * x"}, "method": "exact"}
    )
    assert table["risk"][0].as_py() == pytest.approx(factor**2)


def test_run_succeeds_without_a_cache_directory(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    estimator = {"phi": "min(c, s2) + 0 * 0.7310", "c": 3}
    (row,) = riskmc.run({"theta": {"values": [0] * 5}, "estimator": estimator}, method="exact").to_pylist()
    assert row["risk"] == pytest.approx(1.4, abs=0.01)
