"""Checkpoints preserve finished work across signals, failures, damage, a full disk and concurrent runs."""

import errno
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.results.storage import read_table
from riskmc.simulation.checkpoint import directory, file_format, store
from support.helpers import FORMAT_1_TABLE, RISKMC_COMMAND
from support.long_runs import start_process, write_study
from support.study_functions import FULL_STUDY, HALVING_RULE, draw_standard_normal

FREQUENT_SAVE_COMMAND = [
    sys.executable,
    "-c",
    "import riskmc.cli; from riskmc.simulation.checkpoint import store; "
    "store.SAVE_INTERVAL_SECONDS = 0.1; riskmc.cli.main()",
]
"""The command line with checkpoints 15 times as often, so that 20 interruptions take seconds."""
TIMEOUT_SECONDS = 90

FAILING_PLUGIN_TEMPLATE = """\
def halve(x):
    return x / 2

def fail_above_limit(x):
    if x.size == 40 and x[1] > {limit}:
        raise ValueError("too large")
    return x / 3
"""
FOUR_ESTIMATOR_STUDY = """\
model = "normal"
k = [5, 40]
replicates = 1e5
estimator = ["james_stein", "sure_soft", "plugin.py:halve", "plugin.py:fail_above_limit"]
[theta]
shape = "spike"
norm = [0, 3]
"""


SMALL_STUDY = {"k": 3, "replicates": 100, "theta": {"values": [0, 1, 2]}, "estimator": "sure_soft"}


def get_checkpoint_directory(output_path):
    return output_path.with_name(f"{output_path.name}.checkpoints")


def list_checkpoint_files(output_path):
    return set(get_checkpoint_directory(output_path).glob("*.riskmc"))


def wait_until_saved(output_path, previous_files, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while list_checkpoint_files(output_path) <= previous_files:
        assert process.poll() is None, "the process exited before it saved a checkpoint"
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_all_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_resume_is_bit_identical_after_twenty_signals(tmp_path):
    config_path = write_study(tmp_path)
    output_path = tmp_path / "out.parquet"
    rng = random.Random(1)
    riskmc.run(config_path, replicates=1000)  # This excludes compilation from the timing.
    start_time = time.perf_counter()
    riskmc.run(config_path, threads=1)
    replicates = int(3e6 * 10 / (time.perf_counter() - start_time))  # Ten seconds of work, on any machine.
    output_path.write_bytes(FORMAT_1_TABLE)
    arguments = ["run", config_path, "-o", output_path, "-n", replicates]

    for _ in range(20):
        previous_files = list_checkpoint_files(output_path)
        with start_process(*FREQUENT_SAVE_COMMAND, *arguments, "--threads", 1) as process:
            wait_until_saved(output_path, previous_files, process)
            time.sleep(rng.uniform(0, 0.12))
            signal_number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
            process.send_signal(signal_number)
            expected_exit_code = -signal_number if signal_number == signal.SIGKILL else 130
            assert process.wait(10) == expected_exit_code
        assert output_path.read_bytes() == FORMAT_1_TABLE

    final_run = subprocess.run(
        list(map(str, RISKMC_COMMAND + arguments)), capture_output=True, text=True, check=True
    )
    assert "Reusing" in final_run.stderr
    assert read_table(output_path).equals(riskmc.run(config_path, replicates=replicates))
    (backup_path,) = set(tmp_path.glob("*out*")) - {output_path, get_checkpoint_directory(output_path)}
    assert backup_path.read_bytes() == FORMAT_1_TABLE


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", ["precision = 0.002", 'replicates = 1e6\ncoordinates = true\nbaseline = "james_stein"']
)
def test_resume_is_bit_identical_with_pilot_or_coordinates(tmp_path, run_until_interrupted, caplog, settings):
    config_path = write_study(tmp_path, settings)
    output_path = run_until_interrupted(config_path)
    config_path.write_text("# A comment does not change the fingerprint.\n" + config_path.read_text())
    with caplog.at_level("INFO", "riskmc"):
        assert riskmc.run(config_path, output_path).equals(riskmc.run(config_path))
    assert "Reusing" in caplog.text


@pytest.mark.parametrize("keeps_replicates", [False, True])
def test_resume_is_bit_identical_with_user_functions(
    tmp_path, run_until_interrupted, simulated_counts, keeps_replicates
):
    config = FULL_STUDY | {"k": 4, "replicates": 5000, "loss": "squared"}
    if keeps_replicates:
        config["keep"] = tmp_path / "replicates.parquet"
    expected = riskmc.run(config)
    total_count = simulated_counts.total()
    simulated_counts.clear()
    expected_replicates = pq.read_table(config["keep"]) if keeps_replicates else None

    output_path = run_until_interrupted(config, 0.45)
    assert riskmc.run(config, output_path).equals(expected)
    assert simulated_counts.total() == total_count
    if keeps_replicates:
        assert pq.read_table(config["keep"]).equals(expected_replicates)


def test_save_on_full_disk_leaves_all_files_unchanged(tmp_path, run_until_interrupted, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    config_path = write_study(tmp_path, "replicates = 1e6")
    output_path = run_until_interrupted(config_path)
    output_path.write_bytes(FORMAT_1_TABLE)
    expected_files = read_all_files(tmp_path)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(riskmc.RiskmcError, match=r"No space left on device.*resume from the last checkpoint"):
        riskmc.run(config_path, output_path)
    assert read_all_files(tmp_path) == expected_files


@pytest.mark.slow
def test_concurrent_runs_with_one_output_leave_a_complete_table(tmp_path):
    config_path = write_study(tmp_path)
    output_path = tmp_path / "out.parquet"
    command = [*FREQUENT_SAVE_COMMAND, "run", config_path, "-o", output_path, "--seed"]
    with start_process(*command, 1) as first_process, start_process(*command, 2) as second_process:
        assert first_process.wait(TIMEOUT_SECONDS) == 0
        assert second_process.wait(TIMEOUT_SECONDS) == 0
    table = read_table(output_path)
    assert table.equals(riskmc.run(config_path, seed=table["seed"][0].as_py()))


def test_checkpoint_survives_shorter_run_with_same_output(run_until_interrupted, rerun):
    config = SMALL_STUDY | {"replicates": 10**6}
    run_until_interrupted(config)
    rerun(config, replicates=1000)
    assert rerun(config)["sure_soft"] < 500_000


def test_rerun_after_estimator_fix_reuses_other_finished_rows(
    tmp_path, output_path, save_after_every_task, rerun
):
    config_path = tmp_path / "study.toml"
    plugin_path = tmp_path / "plugin.py"
    config_path.write_text(FOUR_ESTIMATOR_STUDY)
    plugin_path.write_text(FAILING_PLUGIN_TEMPLATE.format(limit=3.5))
    with pytest.raises(riskmc.RiskmcError, match="too large"):
        riskmc.run(config_path, output_path)

    plugin_path.write_text(FAILING_PLUGIN_TEMPLATE.format(limit=99))
    counts = rerun(config_path)
    assert counts.pop("plugin.py:fail_above_limit") == 400_000
    assert max(counts.values()) <= 200_000  # The rows at k = 5 were finished.


@pytest.mark.slow
def test_rerun_after_estimator_fix_resumes_other_partial_rows(
    tmp_path, output_path, save_after_every_task, rerun
):
    plugin_path = tmp_path / "plugin.py"
    failing_estimator = f"{plugin_path}:fail_above_limit"
    config = {
        "k": 40,
        "theta": {"shape": "spike", "norm": [0, 3]},
        "estimator": [failing_estimator, "sure_soft", "limited_translation"],
        "baseline": "sure_soft",
        "replicates": 300_000,
    }
    plugin_path.write_text(FAILING_PLUGIN_TEMPLATE.format(limit=4.3))
    with pytest.raises(riskmc.RiskmcError, match="too large"):
        riskmc.run(config, output_path)

    plugin_path.write_text(FAILING_PLUGIN_TEMPLATE.format(limit=99))
    counts = rerun(config)
    assert counts[failing_estimator] == 600_000
    assert counts.get("sure_soft", 0) < 600_000


def test_rerun_after_data_function_fix_reuses_other_rows(output_path, save_after_every_task, rerun):
    def draw_occasional_nan(rng, k):
        return {"theta": np.full(k, np.nan if rng.random() < 0.002 else 1)}

    def draw_ones(rng, k):
        return {"theta": np.ones(k)}

    def make_config(data_function):
        data = [draw_standard_normal, {"name": data_function, "label": "other"}]
        return {"k": 3, "replicates": 5000, "data": data, "estimator": HALVING_RULE, "metric": "bias"}

    with pytest.raises(riskmc.RiskmcError, match='data function "other" failed'):
        riskmc.run(make_config(draw_occasional_nan), output_path)
    assert rerun(make_config(draw_ones)) == {"half": 5000}


def flip_bit(content, fraction):
    index = int(fraction * (len(content) - 1))
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize("fraction", [0, 0.003, 0.05, 0.5, 1])
@pytest.mark.parametrize(
    "damage", [flip_bit, lambda content, fraction: content[: int(fraction * len(content)) - 1]]
)
def test_damaged_files_are_replaced(rerun, output_path, caplog, damage, fraction):
    rerun(SMALL_STUDY)
    for path in list_checkpoint_files(output_path):
        path.write_bytes(damage(path.read_bytes(), fraction))
    assert rerun(SMALL_STUDY, replicates=101) == {"sure_soft": 101}
    assert "is damaged" in caplog.text
    assert rerun(SMALL_STUDY, replicates=101) == {}


def test_file_with_a_pickled_function_is_rejected(rerun, output_path, caplog):
    rerun(SMALL_STUDY)
    for path in list_checkpoint_files(output_path):
        path.write_bytes(file_format.SIGNATURE + file_format.encode_record(os.getcwd))
    assert rerun(SMALL_STUDY) == {"sure_soft": 100}
    assert "is damaged" in caplog.text


def test_files_that_another_run_deletes_are_computed_again(rerun, output_path, monkeypatch):
    rerun(SMALL_STUDY)
    original_method = store.CheckpointStore.plan_jobs

    def plan_jobs(self, jobs):
        for path in list_checkpoint_files(output_path):
            path.unlink()
        return original_method(self, jobs)

    monkeypatch.setattr(store.CheckpointStore, "plan_jobs", plan_jobs)
    assert rerun(SMALL_STUDY) == {"sure_soft": 100}


def test_size_limit_evicts_the_least_recently_used_files_and_no_others(rerun, output_path, monkeypatch):
    monkeypatch.setattr(store, "SAVE_INTERVAL_SECONDS", 1e9)
    rerun(SMALL_STUDY, seed=1)
    file_count = len(list_checkpoint_files(output_path))
    user_paths = [get_checkpoint_directory(output_path) / name for name in ("notes.txt", ".a.12345678.tmp")]
    for path in user_paths:
        path.write_text("the user's")
    monkeypatch.setattr(directory, "MAX_DIRECTORY_BYTES", 2 * file_count * directory.MIN_FILE_BYTES)
    for seed in 2, 1, 3:
        rerun(SMALL_STUDY, seed=seed)
    assert len(list_checkpoint_files(output_path)) == 2 * file_count
    assert rerun(SMALL_STUDY, seed=1) == {}
    assert rerun(SMALL_STUDY, seed=2) == {"sure_soft": 100}
    rerun(SMALL_STUDY, fresh=True)
    assert all(path.read_text() == "the user's" for path in user_paths)


def test_users_file_at_the_directorys_path_is_kept(rerun, output_path, caplog):
    get_checkpoint_directory(output_path).write_text("the user's")
    rerun(SMALL_STUDY, fresh=True)
    assert get_checkpoint_directory(output_path).read_text() == "the user's"
    assert "saves no checkpoints" in caplog.text


def test_fast_run_leaves_no_checkpoint(output_path, save_after_every_task, monkeypatch):
    monkeypatch.setattr(store, "MIN_RETAINED_SECONDS", 1e9)
    riskmc.run(SMALL_STUDY, output_path, replicates=10**5)
    assert list(output_path.parent.iterdir()) == [output_path]


def test_finished_run_leaves_no_unfinished_sums(run_until_interrupted, rerun):
    config = SMALL_STUDY | {"replicates": 10**6}
    output_path = run_until_interrupted(config)
    rerun(config)
    files = map(file_format.CheckpointFile.read, list_checkpoint_files(output_path))
    sums_indices = [entry.sums_index for file in files for entry in file.header.entries if entry.sums_index]
    assert [sums_index.is_finished for sums_index in sums_indices] == [True]
    assert (get_checkpoint_directory(output_path) / ".gitignore").read_text().endswith("*\n")
