"""The checks that every built-in estimator must pass, and the cases that its tags say it supports."""

from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import riskmc
from riskmc.estimators.base import Estimator
from riskmc.estimators.forms.delegating import DelegatingEstimator
from riskmc.models import Model, get_models
from support.helpers import MAX_STANDARD_ERRORS

K = 24
REPLICATE_COUNT = 3
THETA = np.linspace(0.15, 0.85, K)
"""Means that are valid under every model."""
THETA_FACTORS = {"normal": 8, "poisson": 6}
"""Multipliers of THETA that put the signal well above the noise."""
UNEQUAL_SCALES = 5.0 + 7 * np.arange(K) % 13
EQUAL_SCALE = 9.0
COVARIATE = np.cos(np.arange(K)) + THETA
DEGREES_OF_FREEDOM = 30
DRAW_COUNT = 4000

# The solvers are iterative, so rounding in their inputs moves their results by more than rounding.
SOLVER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Case:
    """An estimator with one kind of data."""

    estimator: Estimator
    model: Model
    noise: str
    """One of the values of `list_noise_kinds`."""

    def __str__(self):
        return f"{self.estimator.name}-{self.model.name}-{self.noise}"

    @property
    def scale_key(self):
        return "sigma" if self.model.has_sigma else self.model.exposure_or_trials_key

    @property
    def is_supported(self):
        if self.noise == "covariates":
            return "covariates" in self.estimator.specializations
        if self.noise != "unequal":
            return True
        specialized = self.estimator.specializations.get(self.scale_key, self.estimator)
        return (
            specialized.tags.supports_unequal_variances
            if self.model.has_sigma
            else specialized.supports_unequal_sizes
        )

    @property
    def has_priors(self):
        return self.estimator.priors is not None or isinstance(self.estimator, DelegatingEstimator)

    def make_config(self):
        theta = THETA * THETA_FACTORS.get(self.model.name, 1)
        config = {"model": self.model.name, "k": K, "loss": "squared", "estimator": self.estimator.name}
        if self.noise == "covariates":
            config["data"] = lambda k: {"theta": theta, "covariates": COVARIATE[:, None]}
        else:
            config["theta"] = {"values": theta}
        divisor = 6 if self.model.has_sigma else 1
        if self.noise == "unequal":
            config[self.scale_key] = {"values": UNEQUAL_SCALES / divisor}
        elif self.noise != "unscaled":
            config[self.scale_key] = EQUAL_SCALE / divisor
        if self.noise == "df":
            config["df"] = DEGREES_OF_FREEDOM
        return config

    def draw_data(self, replicate=1):
        """Return θ, and the keyword arguments of `riskmc.shrink`, for one replicate of the config."""
        data = riskmc.draw(self.make_config() | {"estimator": "ordinary"}, replicate)
        theta = data.pop("theta")
        if self.noise == "df":
            data["df"] = DEGREES_OF_FREEDOM
        return theta, data | {"model": self.model.name}

    def shrink(self, data):
        return riskmc.shrink(estimator=self.estimator.name, **data)

    def fit(self, data, level=None):
        return riskmc.fit(estimator=self.estimator.name, level=level, **data)


def list_noise_kinds(model):
    kinds = []
    if not (model.has_sigma or model.has_exposures_or_trials):
        kinds.append("unscaled")
    if model.has_sigma or model.exposure_or_trials_key:
        kinds += ["equal", "unequal"]
    if model.accepts_df:
        kinds.append("df")
    if model.has_sigma or model.exposure_or_trials_key:
        kinds.append("covariates")
    return kinds


def list_cases(estimator):
    models = [model for model in get_models().values() if estimator.supports_model(model)]
    return [Case(estimator, model, noise) for model in models for noise in list_noise_kinds(model)]


def select_rows(data, rows):
    return {name: value[rows] if isinstance(value, np.ndarray) else value for name, value in data.items()}


def check_run_agrees_with_shrink(case, directory):
    path = directory / "replicates.parquet"
    riskmc.run(case.make_config(), replicates=REPLICATE_COUNT, keep=path)
    run_losses = pq.read_table(path)["loss_value"].to_numpy()
    assert run_losses.size == REPLICATE_COUNT
    for replicate, run_loss in enumerate(run_losses, start=1):
        theta, data = case.draw_data(replicate)
        assert np.square(case.shrink(data) - theta).sum() == pytest.approx(run_loss, rel=SOLVER_TOLERANCE)


def check_compare_agrees_with_shrink(case):
    """`compare` must give the estimator the same score as a user's function that calls `shrink`."""
    _, data = case.draw_data()
    if not case.model.supports_splitting:
        with pytest.raises(riskmc.RiskmcError, match="model that can split"):
            riskmc.compare(estimators=[case.estimator.name], **data)
        return

    def through_shrink(x, sigma=None, exposure=None, trials=None, covariates=None):
        inputs = {"x": x, "sigma": sigma, "exposure": exposure, "trials": trials, "covariates": covariates}
        return case.shrink(data | {name: inputs[name] for name in inputs if name in data})

    table = riskmc.compare(estimators=[case.estimator.name, through_shrink], **data)
    ratios = dict(zip(table["estimator"].to_pylist(), table["risk_ratio"].to_pylist(), strict=True))
    assert ratios[case.estimator.name] == pytest.approx(ratios["through_shrink"], abs=SOLVER_TOLERANCE)


def check_permutation_equivariance(case):
    _, data = case.draw_data()
    order = np.random.default_rng(1).permutation(K)
    assert_allclose(case.shrink(select_rows(data, order)), case.shrink(data)[order], atol=SOLVER_TOLERANCE)


def is_scale_equivariant(case):
    """A parameter in the units of the data, such as a prior's sd, does not follow a change of units."""
    has_parameter_with_units = case.estimator.works_in_data_units and case.estimator.parameters
    return case.noise != "unscaled" and case.scale_key != "trials" and not has_parameter_with_units


def check_scale_equivariance(case):
    _, data = case.draw_data()
    factor = 1000.0
    if case.model.has_sigma:
        rescaled = data | {"x": data["x"] * factor, "sigma": data["sigma"] * factor}
    else:
        rescaled = data | {"exposure": data["exposure"] / factor}
    assert_allclose(case.shrink(rescaled) / factor, case.shrink(data), atol=SOLVER_TOLERANCE)


def check_interval(case):
    """An interval contains the estimate and grows with the level. An estimator without one says so."""
    _, data = case.draw_data()
    model_lacks_interval = type(case.model).compute_interval is Model.compute_interval
    if not case.estimator.has_interval or (case.estimator.tags.is_ordinary and model_lacks_interval):
        with pytest.raises(riskmc.RiskmcError, match="has no intervals"):
            riskmc.fit(estimator=case.estimator.name, **data)
        return
    narrow = riskmc.fit(estimator=case.estimator.name, level=0.8, **data)
    wide = riskmc.fit(estimator=case.estimator.name, level=0.99, **data)
    assert (np.diff([wide.low, narrow.low, narrow.estimate, narrow.high, wide.high], axis=0) >= 0).all()
    assert (narrow.low < narrow.high).all()
    assert_array_equal(narrow.estimate, case.shrink(data))


def check_outputs_do_not_change_fit(case):
    _, data = case.draw_data()
    fit = case.fit(data, level=0.9)
    outputs = [fit.sd, fit.cdf(0.5), fit.sample(1, 0)]
    if case.model.has_sigma:
        outputs += [fit.lfsr, fit.svalue]
    assert np.isfinite(np.vstack(outputs)).all()
    assert_array_equal(fit.estimate, case.shrink(data))


def average_posterior_sd(posterior_sd):
    return posterior_sd.mean()


def average_lfsr(lfsr):
    return lfsr.mean()


def check_outputs_do_not_change_study(case, directory):
    """With every output requested, a study has the estimates of `shrink` and the posterior of `fit`."""
    path = directory / "replicates.parquet"
    metrics = ["width", average_posterior_sd, *([average_lfsr] if case.model.has_sigma else [])]
    riskmc.run(case.make_config(), replicates=2, metric=metrics, keep=path)
    row = pq.read_table(path).to_pylist()[0]
    theta, data = case.draw_data()
    fit = case.fit(data, level=0.95)
    expected = {
        "loss_value": np.square(case.shrink(data) - theta).sum(),
        "width": (fit.high - fit.low).mean(),
        "average_posterior_sd": fit.sd.mean(),
    }
    if case.model.has_sigma:
        expected["average_lfsr"] = fit.lfsr.mean()
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=SOLVER_TOLERANCE)


def check_saved_prior_reproduces_fit(case, directory):
    _, data = case.draw_data()
    path = directory / "prior.json"
    fit = case.fit(data)
    if case.estimator.name == "efron_morris_plus" and case.noise == "unequal":
        # One shrinkage factor for unequal variances is not the posterior mean under one prior.
        with pytest.raises(riskmc.RiskmcError, match="has no prior to apply"):
            fit.save(path)
        return
    fit.save(path)
    rows = {name: values for name, values in data.items() if name not in ("model", "df")}
    prediction = riskmc.load_fit(path).predict(**rows, level=None)
    assert_allclose(prediction.estimate, fit.estimate, atol=SOLVER_TOLERANCE)
    assert_allclose(prediction.sd, fit.sd, atol=SOLVER_TOLERANCE)
    assert prediction.fitted == fit.fitted


def check_quantile_inverts_cdf(case):
    """At a point mass the cdf jumps, so the probability lies between its limits from the left and right."""
    fit = case.fit(case.draw_data()[1])
    for probability in (0.01, 0.9):
        quantiles = fit.quantile(probability)
        assert (fit.cdf(np.nextafter(quantiles, -np.inf)) <= probability + SOLVER_TOLERANCE).all()
        assert (fit.cdf(quantiles) >= probability - SOLVER_TOLERANCE).all()
        assert_allclose(fit.cdf(quantiles) + fit.prob_above(quantiles), 1, atol=SOLVER_TOLERANCE)


def check_draws_match_sd(case):
    """The standardized variances are averaged over the rows, whose draws are independent."""
    fit = case.fit(case.draw_data()[1])
    draws = fit.sample(DRAW_COUNT, 0)
    assert draws.shape == (DRAW_COUNT, K)
    squares = ((draws - draws.mean(axis=0)) / fit.sd) ** 2 * DRAW_COUNT / (DRAW_COUNT - 1)
    assert abs(squares.mean() - 1) < MAX_STANDARD_ERRORS * squares.std() / np.sqrt(squares.size)


def check_min_k(case):
    _, data = case.draw_data()
    min_k = case.estimator.tags.min_k
    assert np.isfinite(case.shrink(select_rows(data, slice(min_k)))).all()
    if min_k > 1:
        with pytest.raises(riskmc.RiskmcError, match=f"requires k >= {min_k}"):
            case.shrink(select_rows(data, slice(min_k - 1)))


def check_inputs_are_not_modified(case):
    _, data = case.draw_data()
    copies = select_rows(data, np.arange(K))
    case.shrink(data)
    np.testing.assert_equal(data, copies)


def check_oracle(case):
    """An oracle runs in a simulation, where θ is known, and is rejected for real data."""
    (risk,) = riskmc.run(case.make_config(), replicates=200)["risk"].to_pylist()
    assert 0 <= risk < np.inf
    _, data = case.draw_data()
    with pytest.raises(riskmc.RiskmcError, match="true means"):
        case.shrink(data)
    with pytest.raises(riskmc.RiskmcError, match="true means"):
        riskmc.compare(estimators=[case.estimator.name], **data)


def check_unsupported_data_are_rejected(case):
    _, data = case.draw_data()
    with pytest.raises(riskmc.RiskmcError, match=r"covariates|unequal|true means"):
        case.shrink(data)
    if case.noise == "unequal":
        with pytest.raises(riskmc.RiskmcError, match="unequal"):
            riskmc.run(case.make_config(), replicates=REPLICATE_COUNT)
