from collections import Counter

import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.simulation.checkpoint import store
from riskmc.simulation.execution import job_parts, scheduler


@pytest.fixture
def store_all_work(monkeypatch):
    """Treat all work as slow, so that short studies are stored."""
    monkeypatch.setattr(store, "MIN_RETAINED_SECONDS", 0)
    monkeypatch.setattr(store, "MIN_STORED_CALL_SECONDS", 0)
    monkeypatch.setattr(job_parts, "MIN_SECONDS_PER_STORED_BYTE", 0)


@pytest.fixture
def save_after_every_task(monkeypatch, store_all_work):
    monkeypatch.setattr(store, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(store, "MIN_RELATIVE_SAVE_INTERVAL", 0)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "out.parquet"


@pytest.fixture
def run_until_interrupted(output_path, save_after_every_task):
    """Return a function that interrupts a run just after a checkpoint, and returns its output path."""

    def run_config(config, interrupt_fraction=0.5):
        def interrupt_run(completed_fraction):
            if completed_fraction > interrupt_fraction:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            run_study(load_study(config), output_path, interrupt_run)
        return output_path

    return run_config


@pytest.fixture
def simulated_counts(monkeypatch):
    """Provide a counter of the replicates that any worker simulates, summed over rows, by estimator label."""
    counts = Counter()
    original_method = scheduler._ResultCollector.add_result

    def add_result(self, replicate_range, result):
        row_set = replicate_range.job.row_set
        for index in row_set.estimator_indices:
            label = row_set.problem.configured_estimators[index].label
            counts[label] += replicate_range.stop - replicate_range.start
        original_method(self, replicate_range, result)

    monkeypatch.setattr(scheduler._ResultCollector, "add_result", add_result)
    return counts


@pytest.fixture
def rerun(output_path, store_all_work, simulated_counts):
    """Return a function that runs to the output, compares with a fresh run, and returns what it simulated."""

    def run_config(config, **options):
        simulated_counts.clear()
        table = riskmc.run(config, output_path, **options)
        counts = dict(simulated_counts)
        options.pop("scheduler", None)
        assert repr(table.to_pylist()) == repr(riskmc.run(config, **options).to_pylist())
        return counts

    return run_config
