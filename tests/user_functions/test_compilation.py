"""A user's function is compiled only if its call count reaches the threshold."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy import special, stats

from riskmc.api.loading import load_study
from riskmc.api.run_plan import describe_run_plan
from support.helpers import ROOT, assert_risk_close, make_spike_theta, run_one_row, run_process, run_rows


def halve_x(x):
    return x / 2


def halve_by_comprehension(x):
    return np.array([value / 2 for value in x])


def halve_with_scipy(x):
    return x * special.softmax(np.zeros(2))[0]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"replicates": 99_999}, "not compiled"),
        ({"replicates": 100_000}, "compiled"),
        ({"replicates": 50_000, "theta": make_spike_theta([0, 1])}, "compiled"),
        ({"precision": 0.1}, "not compiled"),
        ({"precision": 1e-4}, "compiled"),
        ({"replicates": 10, "estimator": {"name": halve_x, "compile": True}}, "compiled"),
        ({"replicates": 10, "estimator": numba.njit(halve_x)}, "compiled"),
        ({"estimator": {"name": halve_x, "compile": False}}, "not compiled"),
        ({"estimator": halve_by_comprehension}, "compiled"),
        ({"estimator": lambda sigma, x, /: x / (1 + sigma)}, "compiled"),
    ],
)
def test_compilation_depends_on_the_call_count(overrides, expected):
    study = load_study({"k": 5, "theta": make_spike_theta(3), "estimator": lambda x: np.tanh(x)} | overrides)
    assert f'", {expected}:' in describe_run_plan(study)


def test_short_study_logs_no_compilation_warning(caplog):
    row = run_one_row(k=5, theta=make_spike_theta(0), estimator=halve_with_scipy, replicates=500)
    assert_risk_close(row, 1.25)
    assert caplog.messages == []


def test_compiled_function_may_raise_in_many_replicates_of_one_call(capfd):
    def shrink_counts(x):
        return max(0.0, 1 - 2 / x.sum()) * x

    # Conditional on their total, the counts are multinomial.
    def compute_conditional_risk(total):
        factor = np.maximum(0, 1 - 2 / np.maximum(total, 1))
        return (factor**2 * total * 0.8 + 5 * (factor * total / 5 - 0.6) ** 2) / 0.6

    theta = {"shape": "constant", "total": 3}
    row = run_one_row(model="poisson", k=5, theta=theta, estimator=shrink_counts, replicates=200_000)
    assert_risk_close(row, stats.poisson(3).expect(compute_conditional_risk))
    assert capfd.readouterr().err.count("Exception ignored") == 0


def test_audit_makes_a_fixed_number_of_calls():
    def count_single_calls(replicate_count):
        batch_sizes = []

        def record_batch_size(x):
            batch_sizes.append(len(x))
            return x / 2

        run_rows(
            k=512,
            theta=make_spike_theta(0),
            estimator={"name": record_batch_size, "batched": True},
            replicates=replicate_count,
        )
        return batch_sizes.count(1)

    assert count_single_calls(2048) == count_single_calls(16_384) < 500


@pytest.mark.slow
def test_numba_cache_of_a_user_function_still_works_outside_riskmc(tmp_path):
    (tmp_path / "jitted.py").write_text(
        "import numba, numpy as np\n"
        "@numba.njit(cache=True)\ndef get_grid(size): return np.linspace(0.0, 1.0, size)\n"
        "def shrink(x): return x * get_grid(3)[1]\n"
    )
    result = run_process("run", "-k", 5, "--norm", 0, "-n", 10, "-e", "jitted.py:shrink", cwd=tmp_path)
    assert result.returncode == 0
    script = "import jitted; print(jitted.shrink(3.0))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "1.5\n"


@pytest.mark.slow
def test_disabling_numba_does_not_change_results(tmp_path):
    arguments = ("shrink", ROOT / "examples" / "schools.csv", "--value", "effect", "--se", "se")
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = run_process(*arguments, env=environment)
    assert result.returncode == 0
    assert result.stdout == run_process(*arguments).stdout
