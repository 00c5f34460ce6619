"""Study configs, by name, on which the tests compare the kernels."""

STEIN_ESTIMATORS = ["ordinary", "james_stein", "efron_morris_plus", "oracle_intercept"]
RULE_ESTIMATORS = ["james_stein", "soft_threshold", {"rule": "x - sigma**2 * (k-2) * x / s2"}]
COUNT_ESTIMATORS = ["clevenson_zidek", {"rule": "x * total / (total + k) + 1 / (1 + s2)"}]
EXTREME_TOTALS_THETA = {"shape": "spike", "total": [1e-3, 1e9], "rest": 1e-4}

# One config for each main code path.
CORE_CONFIGS = {
    "sufficient": {
        "k": [1, 2, 3, 20],
        "theta": {"shape": "spike", "norm": [0, 3, 1e6]},
        "estimator": STEIN_ESTIMATORS,
    },
    "shared tails": {
        "k": 37,
        "method": "full",
        "theta": {"shape": "sparse", "count": [1, 9, 37], "value": [2, 5]},
        "estimator": ["james_stein_plus", {"name": "hard_threshold", "threshold": [1, 2]}],
    },
    "prior, pole, unequal": {
        "k": 5,
        "loss": "absolute",
        "sigma": {"shape": "linear", "low": 1, "high": 2},
        "theta": {"shape": "student_t", "df": 5, "scale": 0.3},
        "estimator": RULE_ESTIMATORS,
    },
    "counts": {"model": "poisson", "k": 5, "theta": EXTREME_TOTALS_THETA, "estimator": COUNT_ESTIMATORS},
}

# The priors, and more rows than one GPU launch takes.
EXTENDED_CONFIGS = {
    "many rows": {
        "k": 50,
        "theta": {"shape": "spike", "norm": {"from": 0, "to": 9, "steps": 30}},
        "estimator": {"phi": "min(c, sqrt(s2)) + exp(-s2) * floor(c) + erf(s2)", "c": list(range(26))},
    },
    "gamma prior": {
        "model": "poisson",
        "k": 7,
        "loss": ["squared", "absolute"],
        "theta": {"shape": "gamma", "alpha": 2, "scale": 6},
        "estimator": COUNT_ESTIMATORS,
    },
    "priors": {
        "k": 6,
        "theta": [
            {"shape": "laplace"},
            {"shape": "uniform", "low": -1, "high": 2},
            {"shape": "mixture", "weights": [0.8, 0.2], "means": [0, 3], "sds": [0, 1]},
        ],
        "estimator": ["bayes", "efron_morris"],
    },
}

ALL_CONFIGS = CORE_CONFIGS | EXTENDED_CONFIGS
