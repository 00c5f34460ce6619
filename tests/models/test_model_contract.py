"""The contract of a model: one new file adds it, and no other code tests which model it has."""

import ast
import math

import numpy as np
import pytest

import riskmc
import riskmc.models
from riskmc.api.loading import load_study
from riskmc.kernels.sampling import draw_batch
from riskmc.metrics.losses import LOSSES
from riskmc.models import get_models
from riskmc.models.base import Batch
from support.helpers import (
    MAX_STANDARD_ERRORS,
    ROOT,
    assert_risk_close,
    make_fixed_theta,
    run_rows,
)

THETA = np.array([0.5, 1, 2, 7])
CONFIG = {"model": "exponential", "theta": make_fixed_theta(THETA)}


def scale_data(x, a):
    return a * x


def test_new_model_runs_study_with_one_new_file_and_no_edit(exponential_model):
    """Compare with E(aX − θ)² = θ²(2a² − 2a + 1) and E|aX − θ| = θ(1 − a + 2a·exp(−1/a))."""
    config = CONFIG | {
        "estimator": ["ordinary", {"rule": "a * x", "a": [0.5, 1.2]}, {"name": scale_data, "a": 0.5}],
        "loss": ["squared", "normalized", "absolute"],
        "baseline": "scale_data",
        "replicates": 100_000,
    }
    rows = riskmc.run(config).to_pylist()
    assert len(rows) == 12
    for row in rows:
        a = row["a"] or 1
        expected_risks = {
            "squared": THETA @ THETA * (2 * a * a - 2 * a + 1),
            "normalized": THETA.size * (2 * a * a - 2 * a + 1),
            "absolute": THETA.sum() * (1 - a + 2 * a * math.exp(-1 / a)),
        }
        assert_risk_close(row, expected_risks[row["loss"]])
        assert row["verdict"] == {0.5: "better", 1: "tie", 1.2: "worse"}[a]
        assert (row["model"], row["sigma"]) == ("exponential", None)
        assert (row["exact_risk"] is None) == (a != 1)  # The model has no exact-risk solver.


def test_new_model_supports_coordinates_and_precision(exponential_model):
    config = CONFIG | {"estimator": {"rule": "x / 2"}}
    (row,) = riskmc.run(config, precision=0.05, coordinates=True).to_pylist()
    assert row["risk_se"] <= 0.05
    relative_error = math.sqrt(2 / row["replicates"])  # E(X/2 − 1)⁴ = 1/2 at θ = 1 bounds the variance.
    tolerance = MAX_STANDARD_ERRORS * relative_error
    assert np.allclose(row["coordinate_risks"], THETA**2 / 2, rtol=tolerance, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"estimator": "james_stein"}, "for the normal model, not the exponential model"),
        ({"estimator": "npmle"}, "not the exponential model"),
        ({"estimator": {"phi": "1"}}, '"phi" is for the .*normal'),
        ({"sigma": 2}, '"sigma" is for the .*normal'),
        ({"method": "exact"}, "no exact squared risk"),
        ({"theta": make_fixed_theta([1, -1])}, "above 0"),
    ],
)
def test_new_model_rejects_unimplemented_capabilities(exponential_model, overrides, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.run(CONFIG | {"estimator": {"rule": "x / 2"}} | overrides)


def test_new_model_works_from_command_line(exponential_model, cli, tmp_path):
    assert "Estimators, exponential" in cli("list").stdout
    text = 'model = "exponential"\nreplicates = 999\n[theta]\nvalues = [1, 2]\n[estimator]\nrule = "x / 2"'
    (tmp_path / "study.toml").write_text(text)
    assert "better" in cli("run", "study.toml").stdout
    assert cli("check", "study.toml", "results/study.parquet").exit_code == 0
    assert "worst supports only the" in cli("worst", "study.toml").stderr


@pytest.mark.parametrize("loss", ["squared", "normalized", "absolute"])
@pytest.mark.parametrize("has_sizes", [False, True])
def test_ordinary_risk_of_each_model_matches_its_sampler(exponential_model, loss, has_sizes):
    """Check the ordinary risk directly. Every risk is an excess over it, so no run would reveal an error."""
    for name, model in get_models().items():
        if model.has_exposures_or_trials and not has_sizes:
            continue
        config = {
            "model": name,
            "theta": make_fixed_theta([0.2, 0.5, 0.9]),
            "estimator": "ordinary",
            "loss": loss,
        }
        if has_sizes and model.exposure_or_trials_key:
            config[model.exposure_or_trials_key] = make_fixed_theta([1, 7, 30])
        (problem,) = load_study(config).problems
        batch: Batch = draw_batch(problem, 0, 1, 200_000)
        losses = LOSSES[loss].compute_coordinate_losses(batch, batch.ordinary_estimates).sum(axis=1)
        assert_risk_close(run_rows(**config)[0], losses.mean(), losses.std() / math.sqrt(losses.size))


def test_generic_code_does_not_compare_model_or_loss_names():
    # "normal" is tested separately, as it is also the name of a prior.
    names = {"poisson", "binomial", "squared", "normalized", "absolute"}
    for path in (ROOT / "riskmc").rglob("*.py"):
        # The standalone sampler is copied into users' studies, so it cannot import a model.
        if path.parent.name in ("models", "simd", "gpu", "jit") or path.name == "standalone_sampler.py":
            continue
        comparisons = [
            node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Compare)
        ]
        for comparison in comparisons:
            constants = {node.value for node in ast.walk(comparison) if isinstance(node, ast.Constant)}
            assert not constants & names, (path, comparison.lineno)
            assert not ("normal" in constants and "model" in ast.unparse(comparison)), (
                path,
                comparison.lineno,
            )
        assert "IS_POISSON" not in path.read_text().replace("IS_POISSON=False", ""), path
