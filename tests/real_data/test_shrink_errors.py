"""The errors of `riskmc shrink` for invalid data and options."""

from pathlib import Path

import pandas as pd
import pytest
from real_data_samples import AREAS, NORMAL_FLAGS, SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS


def replace_cell(column, row_index, value):
    return AREAS.assign(**{column: AREAS[column].astype(object).where(AREAS.index != row_index, value)})


@pytest.mark.parametrize(
    ("flags", "frame", "message"),
    [
        ("--value hits --trials n", replace_cell("hits", 3, 99), 'row 5, column "hits": 99 successes exceed'),
        (
            "--value hits --trials n",
            replace_cell("n", 3, 20.5),
            'row 5, column "n": 20.5 cannot be a number of trials',
        ),
        (
            "--value code --exposure n",
            replace_cell("n", 3, 0),
            'row 5, column "code": 1 is not a valid count for an exposure of 0',
        ),
        ("--value hits --trials n --se se", AREAS, "does not accept standard errors"),
        ("--value hits --trials n --exposure se", AREAS, "is for the"),
        ("--value hits --model binomial", AREAS, "requires --trials"),
        (
            "--value hits --trials n --covariate income -e beta_eb",
            AREAS,
            "beta_eb does not support covariates. Use one of: auto, location_scale",
        ),
        (
            f"{NORMAL_FLAGS} --covariate price",
            AREAS.assign(price=["$1.50", "$2"] * 12),
            'amounts such as "$1.50"',
        ),
        (f"{NORMAL_FLAGS} --covariate region --category code", AREAS, '"code" is constant within each'),
        (f"{NORMAL_FLAGS} --covariate code --by region", AREAS, 'region=south: covariate "code" is constant'),
        (f"{NORMAL_FLAGS} --covariate region", AREAS[:5], "requires k >= 6 with 2 covariates"),
        (
            f"{NORMAL_FLAGS} --category income",
            AREAS,
            "24 levels: an intercept and 23 covariates require at least 25 units; got 24",
        ),
        (
            f"{NORMAL_FLAGS} --covariate income",
            replace_cell("income", 3, "?"),
            'row 5, column "income": "?" is not a number',
        ),
        (
            f"{NORMAL_FLAGS} --covariate region",
            replace_cell("region", 3, "North"),
            'both "north" and "North"',
        ),
        (
            f"{NORMAL_FLAGS} --covariate income -e npmle",
            AREAS,
            "does not support covariates. Use one of: auto, eb_adm",
        ),
        (
            f"{NORMAL_FLAGS} -e james_stein --interval 0.95",
            AREAS,
            "no intervals. Use one of: ash, auto, bayes, eb_adm",
        ),
        (f"{NORMAL_FLAGS} -e eb_adm --by income", AREAS, "no group could be fitted"),
        (f"{NORMAL_FLAGS} --interval 95", AREAS, "between 0 and 1"),
        (f"{NORMAL_FLAGS} --log", AREAS, "has no logarithm"),
        (f"{NORMAL_FLAGS} --plot data.csv", AREAS, "must end in one of .png"),
    ],
)
def test_shrink_rejects_invalid_input(run_shrink, flags, frame, message):
    result = run_shrink(flags, frame)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "standard errors are required"),
        ("--se se --sigma 1", "are mutually exclusive"),
        ("--se effect", "must be in distinct columns"),
        ("--se zero", 'row 4, column "zero": 0 cannot be a standard error'),
        ("--sigma -1", "--sigma: -1 cannot be a standard error"),
        ("--se se -e oracle_origin", "requires the true means"),
        ("--se se -e norm_matching", "not defined for unequal variances"),
        ("--se se -e james_stien", 'Did you mean "james_stein"'),
        ("--sigma 1 -c 1,2", "one value"),
        ("--model poisson", 'row 4, column "effect": -3 is not a count'),
        ("--sigma 1 -e robbins", "the poisson model does not accept standard errors"),
        ("--sigma 1 --rule log(x)", 'row 4, column "effect": -3 caused the estimator to fail'),
        ("--sigma 1 -e mine.py:broken", "ZeroDivisionError"),
        ("--sigma 1 -o ./data.csv", "it is an input"),
        ("--sigma 1 -o out.xlsx", "must end in one of .csv, .parquet"),
    ],
)
def test_shrink_error_leaves_input_and_output_files_unchanged(cli, flags, message):
    columns = {"effect": SCHOOL_EFFECTS, "se": SCHOOL_STANDARD_ERRORS, "zero": [1, 1, 0, 1, 1, 1, 1, 1]}
    pd.DataFrame(columns).to_csv("data.csv", index=False)
    Path("mine.py").write_text("def broken(x):\n    return 1 // 0\n")
    Path("out.csv").write_text("old")
    original_data = Path("data.csv").read_text()
    result = cli("shrink", "data.csv", "--value", "effect", "-o", "out.csv", *flags.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert Path("data.csv").read_text() == original_data
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(("last_trial_count", "is_total"), [(540, True), (95, False)])
def test_total_row_is_rejected_only_if_it_also_sums_the_trials(run_shrink, last_trial_count, is_total):
    frame = pd.DataFrame({"y": [1, 2, 5, 3, 4, 15], "n": [100, 120, 90, 100, 130, last_trial_count]})
    assert ("looks like a total" in run_shrink("--value y --trials n", frame).stderr) == is_total
