"""The detection of CPU quotas, and the results of the computations that are divided among threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import riskmc
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models.base import Batch
from riskmc.models.normal import MODEL
from riskmc.threads import read_cpu_quota, use_thread_pool


@pytest.mark.parametrize(
    ("cgroup_entry", "cgroup_files", "expected_cores"),
    [
        (
            "0::/job/step",
            {"cpu.max": "max 100", "job/cpu.max": "250 100", "job/step/cpu.max": "max 100"},
            2.5,
        ),
        ("0::/", {"cpu.max": "300 100"}, 3),
        (
            "4:cpu,cpuacct:/job",
            {"cpu,cpuacct/job/cpu.cfs_quota_us": "50", "cpu,cpuacct/job/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("0::/job", {}, float("inf")),
    ],
)
def test_cpu_quota_is_found_at_any_cgroup_depth(tmp_path, cgroup_entry, cgroup_files, expected_cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    files["proc/self/cgroup"] = cgroup_entry
    for name, text in files.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == expected_cores


def test_exact_risks_do_not_depend_on_thread_count_or_grid():
    theta = {"shape": "sparse", "count": 3, "value": {"from": 0, "to": 6, "steps": 1500}}
    config = {"k": 10, "theta": theta, "estimator": ["james_stein_plus", "hard_threshold"], "method": "exact"}
    grid_table = riskmc.run(config, threads=3)
    assert grid_table.equals(riskmc.run(config, threads=1))
    last_theta_table = riskmc.run(config | {"theta": theta | {"value": 6}})
    assert_allclose(grid_table["risk"][-2:], last_theta_table["risk"], rtol=1e-12)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("k", [3, 200])
def test_oracle_separable_on_batch_matches_reference_at_any_thread_count(k, thread_count):
    rng = np.random.default_rng(k)
    theta = rng.normal(0, 3, (1, k))
    sigma = rng.uniform(0.3, 2, (1, k))
    x = theta + sigma * rng.normal(size=(20_000 // k, k))
    expected = softmax(-0.5 * ((x[..., None] - theta[0]) / sigma[..., None]) ** 2, axis=-1) @ theta[0]
    oracle = ConfiguredEstimator(get_builtin_estimators()["oracle_separable"], "", {}, {})
    with use_thread_pool(thread_count):
        estimates = oracle.compute_estimates(Batch(MODEL, {"x": x, "sigma": sigma, "theta": theta}))
    assert_allclose(estimates, expected, rtol=0, atol=1e-9)
