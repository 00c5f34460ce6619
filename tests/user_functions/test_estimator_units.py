"""A user's estimator is evaluated in the units that its author intended."""

import pytest

import riskmc
from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows


def shrink_toward_mu(x, mu=100.0):
    return mu + 0.5 * (x - mu)


@pytest.mark.parametrize(
    "estimator", [{"name": shrink_toward_mu}, {"rule": "mu + (x - mu) / 2", "mu": [0, 100]}]
)
def test_units_are_required_if_the_estimator_is_not_scale_equivariant(estimator):
    config = {"theta": make_fixed_theta([100] * 5), "sigma": 15}
    with pytest.raises(riskmc.RiskmcError, match=r'units = "data".*units = "sigma"'):
        run_rows(**config, estimator=estimator)
    assert_risk_close(run_rows(**config, estimator=estimator | {"units": "data"})[-1], 281.25)
    assert_risk_close(run_rows(**config, estimator=estimator | {"units": "sigma"})[-1], 281.25 + 5 * 700**2)


def test_units_are_optional_if_the_estimator_is_scale_equivariant():
    for estimator in (lambda x: x / 2, {"rule": "x / 2"}):
        row = run_one_row(theta=make_fixed_theta([0, 4]), sigma=make_fixed_theta([2, 6]), estimator=estimator)
        assert_risk_close(row, 14)


def test_shrink_requires_units_if_the_estimator_is_not_scale_equivariant(cli, tmp_path):
    with pytest.raises(riskmc.RiskmcError, match='units = "data"'):
        riskmc.shrink([100, 120], 15, shrink_toward_mu)
    assert riskmc.shrink([100, 120], 15, shrink_toward_mu, units="data").tolist() == [100, 110]
    (tmp_path / "iq.csv").write_text("iq\n100\n120\n")
    command = ("shrink", "iq.csv", "--sigma", 15, "--rule", "50 + x / 2")
    assert "--units data" in cli(*command).stderr
    assert cli(*command, "--units", "data").stdout == "iq,estimate\n100,100\n120,110\n"
