"""A row's numbers depend on its config and seed, and not on how the work is divided."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import riskmc
from riskmc.api.loading import load_study
from riskmc.kernels.dispatch import build_kernel
from riskmc.simulation.execution.summation import SummationTree, allocate_total, finish_total
from riskmc.simulation.execution.tasks import add_call_sums
from support.helpers import make_spike_theta, plan_jobs, run_one_row

CONFIG = {
    "k": [4, 70],
    "theta": [
        make_spike_theta([0, 3]),
        {"shape": "sparse", "count": [2, 3], "value": 4},
        {"shape": "normal"},
    ],
    "estimator": ["james_stein", "efron_morris_plus", "hard_threshold", "limited_translation"],
    "replicates": 150_001,
}
PARAMETER_NAMES_BY_SHAPE = {"spike": ["norm"], "sparse": ["count", "value"], "normal": []}


@pytest.mark.parametrize("method", ["auto", "full"])
def test_table_is_bit_identical_for_any_thread_count(method):
    serial_table = riskmc.run(CONFIG, method=method, threads=1)
    parallel_table = riskmc.run(CONFIG, method=method, threads=5)
    assert serial_table.equals(parallel_table)


@pytest.mark.parametrize("method", ["auto", "full"])
def test_row_does_not_depend_on_the_other_rows(method):
    for row in riskmc.run(CONFIG, method=method, replicates=20_001).to_pylist():
        shape = row["theta_shape"]
        theta = {"shape": shape} | {name: row[f"theta_{name}"] for name in PARAMETER_NAMES_BY_SHAPE[shape]}
        isolated_row = run_one_row(
            k=row["k"], theta=theta, estimator=row["estimator"], method=method, replicates=20_001
        )
        assert isolated_row["theta"] == row["theta"]
        assert isolated_row["risk"] == pytest.approx(row["risk"], rel=1e-9)
        assert isolated_row["risk_se"] == pytest.approx(row["risk_se"], rel=1e-9)


def test_seeds_across_the_full_range_give_distinct_risks():
    seeds = [0, 1, 2**32 + 1, 2**63 - 1]
    rows = [
        run_one_row(k=5, theta=make_spike_theta(1), estimator="james_stein", seed=seed, replicates=100)
        for seed in seeds
    ]
    assert [row["seed"] for row in rows] == seeds
    assert len({row["risk"] for row in rows}) == 4


@given(st.integers(2, 60_000), st.integers(0, 16), st.sampled_from(["auto", "full"]))
def test_merged_sums_do_not_depend_on_the_chunk_size(replicate_count, log2_chunk_size, method):
    config = {"k": 5, "theta": make_spike_theta(2), "estimator": "james_stein"}
    study = load_study(config, replicates=replicate_count, method=method)
    row_set = plan_jobs(study)[0].row_set
    kernel = build_kernel(row_set)
    tree = SummationTree.from_row_set(row_set)
    total = allocate_total(row_set)
    chunk_size = 1 << max(log2_chunk_size, row_set.group_count.bit_length() - 6)
    for start in range(0, replicate_count, chunk_size):
        stop = min(start + chunk_size, replicate_count)
        leaf_sums = kernel.run(start, stop - start, tree.leaf_level)
        block_sums = leaf_sums._replace(group_sums=tree.sum_leaves(leaf_sums.group_sums, start, stop))
        add_call_sums(total, row_set, range(start, stop), block_sums)
    merged_sums = finish_total(row_set, total)
    expected_sums = kernel.run(0, replicate_count, row_set.log2_group_size)
    np.testing.assert_allclose(merged_sums.group_sums, expected_sums.group_sums, rtol=1e-9, atol=1e-9)
