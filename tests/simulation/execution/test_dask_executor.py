"""Runs on Dask clusters, with real processes on the loopback interface."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

import riskmc
from riskmc.api.execution import ExecutionOptions
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.results.storage import read_table
from riskmc.simulation.execution import dask_executor
from support.helpers import RISKMC_COMMAND, ROOT
from support.long_runs import LOOPBACK_CLUSTER_OPTIONS, start_process, write_study
from support.study_functions import FULL_STUDY

distributed = pytest.importorskip("distributed")

DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK_DASHBOARD_ARGUMENTS = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def find_unused_address():
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{server_socket.getsockname()[1]}"


@contextmanager
def start_scheduler(working_directory=None):
    """Start a scheduler process without workers, and yield a client that is connected to it."""
    address = find_unused_address()
    command = [*DASK_COMMAND, "scheduler", "--host", address, *LOOPBACK_DASHBOARD_ARGUMENTS]
    with (
        start_process(*command, cwd=working_directory, stderr=subprocess.DEVNULL),
        distributed.Client(address, timeout=60, set_as_default=False) as client,
    ):
        yield client


def start_worker(client, working_directory):
    options = ["--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *LOOPBACK_DASHBOARD_ARGUMENTS]
    command = [*DASK_COMMAND, "worker", client.scheduler.address, *options]
    return start_process(*command, cwd=working_directory, stderr=subprocess.DEVNULL)


@pytest.fixture
def client():
    with start_scheduler() as scheduler_client:
        yield scheduler_client


@pytest.mark.slow
def test_dask_result_is_bit_identical_after_worker_is_killed(client, tmp_path):
    study_directory = tmp_path / "study"
    study_directory.mkdir()
    config_path = write_study(study_directory, "replicates = 1e7")
    study = load_study(config_path)
    expected = riskmc.run(config_path)
    shutil.rmtree(study_directory)  # The plug-in must be serialized with the tasks.
    fractions_at_kill = []

    with start_worker(client, tmp_path) as first_worker, start_worker(client, tmp_path):
        client.wait_for_workers(2, timeout=60)

        def kill_first_worker(completed_fraction):
            if completed_fraction > 0.2 and not fractions_at_kill:
                first_worker.kill()
                fractions_at_kill.append(completed_fraction)

        table = run_study(
            study, progress=kill_first_worker, execution=ExecutionOptions(scheduler=client.scheduler.address)
        )
    assert table.equals(expected)
    assert fractions_at_kill[0] < 1


@pytest.mark.slow
def test_local_cluster_runs_interpreted_estimator(tmp_path):
    config_path = write_study(tmp_path, "replicates = 5000")
    config_path.write_text(config_path.read_text() + "compile = false\n")
    command = [*RISKMC_COMMAND, "run", config_path, "--scheduler", "local", "--threads", "2"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    assert read_table(tmp_path / "results" / "study.parquet").equals(riskmc.run(config_path))


@pytest.mark.slow
def test_local_cluster_result_is_bit_identical_with_user_functions():
    config = FULL_STUDY | {"k": 4, "replicates": 300}
    assert riskmc.run(config, scheduler="local", threads=2).equals(riskmc.run(config))


def test_dask_rejects_unreachable_scheduler(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(riskmc.RiskmcError, match="cannot reach a Dask scheduler"):
        riskmc.run(write_study(tmp_path), scheduler=find_unused_address())


@pytest.mark.slow
def test_dask_rejects_worker_with_different_riskmc_source(client, tmp_path):
    shutil.copytree(ROOT / "riskmc", tmp_path / "riskmc", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "riskmc" / "patch.py").write_text("# A later version.\n")
    with (
        start_worker(client, tmp_path),
        pytest.raises(riskmc.RiskmcError, match=r"a worker has riskmc 0\.\S+ on Python .* Give"),
    ):
        riskmc.run(write_study(tmp_path), scheduler=client.scheduler.address)


def test_dask_worker_with_different_python_version_does_not_deserialize_task():
    client_environment = dask_executor.describe_environment().replace("Python 3", "Python 2")
    response = dask_executor.run_task_if_compatible(client_environment, b"")
    assert response.startswith("a worker has riskmc")


@pytest.mark.slow
def test_dask_requires_riskmc_on_workers_but_not_on_scheduler(tmp_path):
    directory_without_riskmc = tmp_path / "without_riskmc"
    directory_without_riskmc.mkdir()
    (directory_without_riskmc / "riskmc.py").write_text("raise ModuleNotFoundError('No module named riskmc')")
    config_path = write_study(tmp_path, "replicates = 1e4")
    with start_scheduler(directory_without_riskmc) as client:
        address = client.scheduler.address
        with start_worker(client, directory_without_riskmc):
            with pytest.raises(riskmc.RiskmcError, match="a worker lacks riskmc"):
                riskmc.run(config_path, scheduler=address)
            assert client.submit(abs, -3).result(30) == 3  # The worker is still usable.
        with start_worker(client, tmp_path):
            assert riskmc.run(config_path, scheduler=address).equals(riskmc.run(config_path))
            failing_config = {"k": 3, "theta": {"values": [0, 0, 0]}, "estimator": {"rule": "sqrt(4 - x)"}}
            with pytest.raises(riskmc.RiskmcError, match=r"failed at k = 3.*NaN"):
                riskmc.run(failing_config, scheduler=address)


@pytest.mark.slow
def test_dask_rejects_worker_on_which_function_differs(client, tmp_path, monkeypatch):
    plugin_path = tmp_path / "plugin.py"
    plugin_path.write_text("import os\ndef shrink(x):\n    return x * float(os.environ['FACTOR'])\n")
    config = {"theta": {"values": [0, 0]}, "estimator": f"{plugin_path}:shrink", "replicates": 100}
    monkeypatch.setenv("FACTOR", "0.9")
    with start_worker(client, tmp_path):
        assert riskmc.run(config, scheduler=client).equals(riskmc.run(config))
        monkeypatch.setenv("FACTOR", "0.5")
        with pytest.raises(riskmc.RiskmcError, match=r"returns different values .* on a worker"):
            riskmc.run(config, scheduler=client)


@pytest.mark.slow
def test_adaptive_cluster_scales_up_from_zero_workers(tmp_path):
    config_path = write_study(tmp_path, "replicates = 1e5")

    class ClusterGrew(Exception):
        pass

    def stop_when_cluster_grows(completed_fraction):
        if len(cluster.workers) > 1:
            raise ClusterGrew

    with distributed.LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, **LOOPBACK_CLUSTER_OPTIONS
    ) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        assert riskmc.run(config_path, scheduler=cluster).equals(riskmc.run(config_path))
        with pytest.raises(ClusterGrew):
            run_study(
                load_study(config_path, replicates=2e8),
                progress=stop_when_cluster_grows,
                execution=ExecutionOptions(scheduler=cluster),
            )


@pytest.mark.slow
def test_dask_run_waits_for_first_worker(tmp_path, caplog):
    config_path = write_study(tmp_path, "replicates = 1e4")
    expected = riskmc.run(config_path)
    with distributed.LocalCluster(n_workers=0, processes=False, **LOOPBACK_CLUSTER_OPTIONS) as cluster:
        threading.Timer(2, cluster.scale, [1]).start()
        assert riskmc.run(config_path, scheduler=cluster.scheduler_address).equals(expected)
    assert "no workers yet" in caplog.text


@pytest.mark.slow
def test_tls_cluster_requires_certificates_from_cluster_object_or_config(tmp_path):
    pytest.importorskip("cryptography")
    config_path = write_study(tmp_path, "replicates = 1e4")
    options = LOOPBACK_CLUSTER_OPTIONS | {"protocol": "tls://"}
    with distributed.LocalCluster(n_workers=1, processes=False, security=True, **options) as cluster:
        with pytest.raises(riskmc.RiskmcError, match="needs TLS certificates"):
            riskmc.run(config_path, scheduler=cluster.scheduler_address)
        assert riskmc.run(config_path, scheduler=cluster).equals(riskmc.run(config_path))

        credentials = {
            "CA_FILE": cluster.security.tls_ca_file,
            "CLIENT__CERT": cluster.security.tls_client_cert,
            "CLIENT__KEY": cluster.security.tls_client_key,
        }
        environment = dict(os.environ)
        for name, content in credentials.items():
            (tmp_path / name).write_text(content)
            environment[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(tmp_path / name)
        command = [*RISKMC_COMMAND, "run", config_path, "--scheduler", cluster.scheduler_address]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, timeout=120)
