"""Every generated config gives either a valid table or a RiskmcError.

For a longer search: pytest tests/integration/test_config_fuzzing.py --hypothesis-profile=long
"""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import riskmc
from riskmc.api.loading import load_study
from riskmc.config.expressions import evaluate_expression
from support.helpers import run_rows

MAX_COORDINATE_COUNT = 10**4
"""The limit on k times the number of rows. Larger studies are loaded, but not run."""


def mix_strategies(common, rare, odds):
    return st.integers(0, odds).flatmap(lambda outcome: rare if outcome == 1 else common)


SYMBOLS = "k 0 1 2 9 .5 1e308 - + * / ** // % ( ) , < == if else and not x ^ [ ] . ' j lambda : _"
TOKENS = [*SYMBOLS.split(), " "]
CALLS = ["sqrt(", "log(", "min(", "max(", "exp(", "floor(", "chi2_quantile(", "clip(", "open("]
EXPRESSIONS = st.lists(st.sampled_from(TOKENS + CALLS), max_size=10).map("".join) | st.text(max_size=8)
ARBITRARY_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | EXPRESSIONS | st.dates() | st.just(10**400),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["from", "to", "steps", "shape", "name"]), inner)
    ),
    max_leaves=4,
)
NUMBERS = st.sampled_from([0, 1, 2, 3.5, 0.01, 40, "k", "k-2", [1, 2], {"from": 1, "to": 3, "steps": 3}])
EXTREME_NUMBERS = st.sampled_from([-1, 1e-300, 1e-9, 1e6, 1e11, 1e90, 1e300])
GRIDS = mix_strategies(mix_strategies(NUMBERS, EXTREME_NUMBERS, odds=4), ARBITRARY_VALUES, odds=30)


def make_table_strategy(name_key, name, *grid_keys):
    return st.fixed_dictionaries(
        {name_key: mix_strategies(st.just(name), ARBITRARY_VALUES, odds=40)} | dict.fromkeys(grid_keys, GRIDS)
    )


SHAPES = st.one_of(
    make_table_strategy("shape", "spike", "norm", "rest"),
    make_table_strategy("shape", "constant", "total"),
    make_table_strategy("shape", "sparse", "count", "value"),
    make_table_strategy("shape", "linear", "low", "high"),
    make_table_strategy("shape", "normal", "mean", "sd"),
    make_table_strategy("shape", "gamma", "alpha", "scale"),
    make_table_strategy("shape", "uniform", "low", "high"),
    st.fixed_dictionaries({"values": st.lists(GRIDS, min_size=3, max_size=3)}),
)
POSITIVE_SHAPES = st.fixed_dictionaries(
    {"shape": st.just("constant"), "total": st.sampled_from([0.01, 3.5, 40])}
)
THETAS = {
    "normal": SHAPES,
    # Most of SHAPES are invalid as Poisson means, so alone they would give too few tables.
    "poisson": mix_strategies(SHAPES, POSITIVE_SHAPES, odds=2),
}
ESTIMATORS = {
    "normal": st.one_of(
        *(
            make_table_strategy("name", name, "c")
            for name in ("james_stein", "efron_morris", "james_stein_plus")
        ),
        *(make_table_strategy("name", name, "threshold") for name in ("pretest", "hard_threshold")),
        make_table_strategy("name", "oracle_intercept"),
        make_table_strategy("name", "bayes", "tau", "mean"),
    ),
    "poisson": make_table_strategy("name", "clevenson_zidek", "c")
    | make_table_strategy("name", "oracle_weighted"),
}


def make_choice_strategy(*choices):
    return mix_strategies(st.sampled_from(choices), ARBITRARY_VALUES, odds=40)


def make_config_strategy(model):
    required = {
        "model": make_choice_strategy(model),
        "k": make_choice_strategy(1, 2, 3, 3, 9, [3, 4]),
        "theta": THETAS[model],
        "estimator": ESTIMATORS[model],
    }
    optional = {
        "loss": make_choice_strategy("squared", "normalized", "absolute"),
        "method": make_choice_strategy("auto", "full", "full", "exact"),
        "seed": make_choice_strategy(0, 2**63 - 1),
        "coordinates": make_choice_strategy(True, False),
    }
    if model == "normal":
        optional["sigma"] = GRIDS | SHAPES
    return st.fixed_dictionaries(required, optional=optional)


@given(EXPRESSIONS)
def test_expression_gives_a_finite_number_or_a_one_line_error(text):
    try:
        assert math.isfinite(evaluate_expression(text, 3))
    except riskmc.RiskmcError as error:
        assert "\n" not in str(error).replace(text, "")


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", ["normal", "poisson"])
def test_config_gives_a_valid_table_or_an_error(model):
    outcome_counts = Counter()

    @given(make_config_strategy(model), st.sampled_from([2, 3, 300]))
    def check_config(config, replicates):
        try:
            problems = load_study(config).problems
            if sum(problem.k * math.prod(problem.shape) for problem in problems) > MAX_COORDINATE_COUNT:
                return
            rows = run_rows(**config, replicates=replicates)
        except riskmc.RiskmcError as error:
            assert str(error).endswith((".", "?"))
            outcome_counts["error"] += 1
            return
        outcome_counts["table"] += 1
        for row in rows:
            assert 0 <= row["risk_low"] <= row["risk"] <= row["risk_high"], row
            assert 0 <= row["risk_se"] < math.inf
            assert row["risk_ratio"] >= 0
            assert (row["risk"] == math.inf) == (row["flags"] == "infinite_risk")

    check_config()
    assert min(outcome_counts["table"], outcome_counts["error"]) > 0.2 * outcome_counts.total(), (
        outcome_counts
    )
