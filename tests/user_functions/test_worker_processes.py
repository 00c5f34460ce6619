"""Functions that use Python's newer features run in a process pool and on Dask workers."""

import pytest

import riskmc
from riskmc.simulation.execution import local_executor
from support.helpers import assert_risk_close

MODULE_SOURCE = """\
import dataclasses, functools, multiprocessing
from typing import TYPE_CHECKING, NamedTuple
import numpy as np
lazy import helper
lazy from helper import FACTOR
lazy import module_that_is_not_installed
lazy from scipy import special
if TYPE_CHECKING:
    from numpy.typing import NDArray

def make_output(estimate: NDArray):
    is_worker = multiprocessing.parent_process() is not None
    # The threshold keeps the outputs of probe calls equal in every process.
    return {"estimate": estimate, "in_worker": is_worker and estimate[0] > 1}

def shrink_with_annotations(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return make_output(x / 2)

@dataclasses.dataclass
class Model:
    weights: NDArray
    def fit(self, x: NDArray):
        return make_output(self.weights * x)

model = Model(np.full(5, 0.5))

class Parts(NamedTuple):
    half: NDArray

type Vector = NDArray[np.float64]

def shrink_with_named_tuple(x: Vector):
    return make_output(Parts(x / 2).half)

def shrink_with_lazy_imports(x):
    if x[0] > 100:
        return module_that_is_not_installed.shrink(x)
    return make_output(2 * special.expit(0) * (helper.FACTOR + FACTOR) * x / 2)

def shrink_with_local_import(x):
    import helper
    return make_output(helper.FACTOR * x)

@functools.cache
def get_factor(depth):
    return get_factor(depth - 1) if depth else 0.5

def shrink_with_cache(x):
    return make_output(get_factor(2) * x)

def fail_in_worker(x):
    if x[0] > 3.2 and multiprocessing.parent_process():
        raise ValueError("diverged")
    return x
"""
ESTIMATOR_NAMES = [
    "shrink_with_annotations",
    "model.fit",
    "shrink_with_named_tuple",
    "shrink_with_lazy_imports",
    "shrink_with_local_import",
    "shrink_with_cache",
]
SCHEDULERS = [None, pytest.param("local", marks=pytest.mark.slow)]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    (tmp_path / "mine.py").write_text(MODULE_SOURCE)
    (tmp_path / "helper.py").write_text("FACTOR = 0.5\n")
    return {"k": 5, "theta": {"shape": "spike", "norm": 0}, "replicates": 8000}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_functions_run_in_workers(config, scheduler, tmp_path, caplog):
    estimators = [f"{tmp_path}/mine.py:{name}" for name in ESTIMATOR_NAMES]
    table = riskmc.run(config, estimator=estimators, metric="in_worker", scheduler=scheduler, threads=2)
    assert "one core" not in caplog.text
    for row in table.to_pylist():
        assert_risk_close(row, 1.25)
        assert row["in_worker"] > 0


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_error_in_a_worker_reports_its_file_and_line(config, scheduler, tmp_path):
    line_number = MODULE_SOURCE.splitlines().index('        raise ValueError("diverged")') + 1
    with pytest.raises(riskmc.RiskmcError, match=rf"diverged \(mine.py, line {line_number}\)"):
        riskmc.run(config, estimator=f"{tmp_path}/mine.py:fail_in_worker", scheduler=scheduler, threads=2)


def test_lazy_imports_from_two_directories_resolve_to_separate_modules(tmp_path):
    estimators = []
    for factor in (0, 1):
        directory = tmp_path / str(factor)
        directory.mkdir()
        (directory / "helper.py").write_text(f"FACTOR = {factor}\n")
        (directory / "mine.py").write_text("lazy import helper\ndef scale(x): return helper.FACTOR * x\n")
        estimators.append({"name": f"{directory}/mine.py:scale", "compile": True})
    table = riskmc.run({"theta": {"values": [2]}, "estimator": estimators, "replicates": 100})
    assert table["risk"].to_pylist() == pytest.approx([4, 1])


@pytest.mark.parametrize("is_batched", [False, True])
def test_openmp_has_one_thread_in_every_thread(is_batched):
    import sklearn.cluster  # noqa: F401 (loads OpenMP)
    import threadpoolctl

    library = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers[0]
    thread_counts = set()

    def record_thread_count(x):
        thread_counts.add(library.num_threads)
        return x

    estimator = {"name": record_thread_count, "batched": is_batched}
    riskmc.run({"theta": {"values": [0, 1]}, "estimator": estimator, "replicates": 100}, threads=2)
    assert thread_counts == {1}
