"""The arguments, results, errors and warnings of R functions."""

import numpy as np
import pandas as pd
import pytest

import riskmc
from riskmc.user_functions.r.process import RError, RWarning
from support.helpers import run_process
from support.r_functions import call_r, load_r, requires_r, run_small_study, skip_without_package

pytestmark = requires_r
ASHR = {
    "name": "r:ashr::ash",
    "mixcompdist": "normal",
    "inputs": {"sebetahat": "sigma"},
    "outputs": {"estimate": "result$PosteriorMean", "pi0": "ashr::get_pi0(.)"},
}


@pytest.fixture(scope="module")
def evaluate():
    """Provide a function that evaluates R code, in which `value` is its second argument."""
    function = load_r("r:function(code, value = NULL) eval(parse(text = code))")
    return lambda code, value=None: call_r(function, code, value=value)


@pytest.fixture
def write_r(tmp_path):
    """Provide a function that writes rival.R and returns the prefix of a reference to its functions."""

    def write(source):
        (tmp_path / "rival.R").write_text(source)
        return f"{tmp_path}/rival.R:"

    return write


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, "3"),
        (True, "TRUE"),
        ("θ", '"θ"'),
        (np.array([1, 2]), "c(1, 2)"),
        (np.array([True, False]), "c(TRUE, FALSE)"),
        (np.empty(0), "numeric(0)"),
        (("a", "b"), 'c("a", "b")'),
        (np.arange(6.0).reshape(2, 3), "rbind(c(0, 1, 2), c(3, 4, 5))"),
        ({"a": 1, "b": [np.ones(2), "c"]}, 'list(a = 1, b = list(c(1, 1), "c"))'),
        (pd.DataFrame({"a": [1.5, 2], "b": ["c", "d"]}), 'data.frame(a = c(1.5, 2), b = c("c", "d"))'),
    ],
)
def test_argument_conversion(evaluate, value, expected):
    assert evaluate(f"identical(value, {expected})", value) is True


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("c(1, NA)", [1, np.nan]),
        ("c(1L, NA)", [1, np.nan]),
        ("c(TRUE, NA)", [1, np.nan]),
        ("1:3", np.arange(1, 4)),
        ("rbind(1:3, 4:6) / 2", np.arange(1, 7).reshape(2, 3) / 2),
        ("array(1:8, c(2, 2, 2))", np.arange(1, 9).reshape(2, 2, 2).T),
        ("c(a = 1, b = 2)", [1.0, 2.0]),
        ("c('a', NA)", np.array(["a", None])),
    ],
)
def test_result_conversion(evaluate, code, expected):
    np.testing.assert_array_equal(evaluate(code), np.asarray(expected), strict=True)


def test_named_list_becomes_dict_with_underscores(evaluate):
    assert evaluate("list(null.weight = 0.5, method = 'a')") == {"null_weight": 0.5, "method": "a"}
    with pytest.raises(ValueError, match='more than one item named "a_b"'):
        evaluate("list(a.b = 1, a_b = 2)")


@pytest.mark.parametrize("code", ["factor(c('b', 'a'), c('b', 'a'))", "iris", "list(1, 'a')", "Sys.Date()"])
def test_auxiliary_object_returns_to_r_unchanged(evaluate, code):
    assert evaluate(f"identical(value, {code})", evaluate(f"list(item = {code})")["item"]) is True


def test_error_has_message_and_line(write_r):
    prefix = write_r("fit <- function(x) {\n  chol(matrix(-1))\n}\n")
    with pytest.raises(riskmc.RiskmcError, match=r"RError: in chol.*not positive.*\(rival.R, line 2\)"):
        run_small_study(estimator=prefix + "fit")


def test_warnings_are_issued_unless_suppressed(evaluate):
    with pytest.warns(RWarning) as records, pytest.raises(RError, match="last"):
        evaluate("warning('first'); suppressWarnings(warning('hidden')); warning('second'); stop('last')")
    assert [str(record.message) for record in records] == ["first", "second"]


def test_infinite_recursion_raises(evaluate):
    with pytest.raises(RError):
        evaluate("recurse <- function() recurse(); recurse()")
    assert evaluate("1") == 1


def test_na_estimate_stops_the_run():
    with pytest.raises(riskmc.RiskmcError, match="NaN"):
        run_small_study(estimator="r:function(x) x * NA")


def test_formals_bind_like_python_parameters(write_r, tmp_path):
    prefix = write_r("""
        fit <- function(y, sigma, lambda, max.iter = 2L, kind = c("a", "b"), step = lambda / 2, unused,
                        flag = FALSE, shift = -1, ...) {
          stopifnot(is.integer(max.iter), missing(unused), missing(shift), flag, list(...)$na.rm)
          y * step * max.iter / (10 * sigma) + (match.arg(kind) == "b") + shift
        }
    """)

    def fit(x, sigma, c):
        return x * c / 2 * 3 / (10 * sigma)

    table = {"lambda": [1, 2], "max": {"iter": 3}, "kind": "b", "flag": True, "na.rm": True}
    estimators = [{"name": prefix + "fit", **table}, {"name": fit, "c": [1, 2]}]
    config = {"model": "normal", "k": 5, "sigma": 2, "replicates": 40, "theta": {"shape": "spike", "norm": 2}}
    rows = riskmc.run(config | {"estimator": estimators}, tmp_path / "table.parquet").to_pylist()
    assert [row["lambda"] for row in rows[:2]] == [1, 2]
    assert [row["risk"] for row in rows[:2]] == pytest.approx([row["risk"] for row in rows[2:]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "r:function(x, se) x"}, '"se" is missing'),
        ({"name": "r:function(x, sigma = 1) x"}, 'has a default for "sigma"'),
        ({"name": "r:function(x, rng) x"}, "own generator is seeded"),
        ({"name": "r:function(x, a.b, a_b) x"}, 'more than one parameter .* "a_b"'),
        ({"name": "r:function(x, se) x", "inputs": {"sd": "sigma"}}, 'in inputs: "sd"'),
        ({"name": "r:identity", "outputs": "result"}, "outputs must be a table of text"),
        ({"name": "r:absentpackage::fit"}, "no package called .absentpackage"),
        ({"name": "r:pi"}, "not a function"),
        ({"name": "absent.R:fit"}, "there is no file"),
        ({"name": "rival.R"}, "Add the function"),
    ],
)
def test_invalid_table_is_rejected(table, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        run_small_study(estimator=table)


def test_data_function_estimator_and_metric_share_auxiliary_data(write_r):
    prefix = write_r("""
        draw <- function(k, n = 20, noise = sqrt(n)) {
          design <- matrix(rnorm(n * k), n)
          list(theta = seq_len(k), design.matrix = design, response = design %*% seq_len(k) + rnorm(n))
        }
        fit <- function(design.matrix, response) qr.solve(design.matrix, response)
        worst <- function(estimate, theta) max(abs(estimate - theta))
    """)

    def fit(design_matrix, response):
        return np.linalg.lstsq(design_matrix, response)[0]

    r_row, python_row = run_small_study(
        data=prefix + "draw", estimator=[prefix + "fit", fit], metric=prefix + "worst"
    )
    assert r_row["risk"] == pytest.approx(python_row["risk"])
    assert r_row["worst"] == pytest.approx(python_row["worst"])


def test_batched_function_receives_a_row_for_each_replicate():
    batched = {"name": "r:function(x) x - rowMeans(x)", "batched": True}
    batched_row, plain_row = run_small_study(estimator=[batched, "r:function(x) x - mean(x)"])
    assert batched_row["risk"] == pytest.approx(plain_row["risk"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("set.seed(1); list(theta = 0, x = rnorm(k), sigma = 1)", "same noise.*set.seed"),
        ("set.seed(NULL); list(theta = rnorm(k))", "different results for the same replicate"),
    ],
)
def test_data_function_that_sets_the_seed_is_rejected(body, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        run_small_study(data=f"r:function(k) {{ {body} }}", estimator="james_stein")


def test_printed_output_does_not_mix_with_csv(write_r, tmp_path):
    prefix = write_r(
        "cat('loading\\n')\nfit <- function(x) { print('fitting'); system('echo child'); x / 2 }"
    )
    (tmp_path / "data.csv").write_text("x,se\n2,1\n4,1\n6,1\n")
    result = run_process("shrink", tmp_path / "data.csv", "--value", "x", "--se", "se", "-e", prefix + "fit")
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 4
    assert all(word in result.stderr for word in ("loading", "fitting", "child"))


def test_compare_scores_r_function_like_python():
    def halve(x):
        return x / 2

    x = np.random.default_rng(1).normal(size=30)
    rows = riskmc.compare(x, 1, ["r:function(x) x / 2", halve, "ordinary"]).to_pylist()
    ratios = [row["risk_ratio"] for row in rows if row["estimator"] != "ordinary"]
    assert ratios == pytest.approx(ratios[::-1]) and len(ratios) == 2


def test_ashr_agrees_with_builtin_ash():
    skip_without_package("ashr")
    theta = {"shape": "sparse", "count": 20, "value": 3}
    builtin_row, r_row = run_small_study(
        k=200, replicates=20, theta=theta, sigma=1.5, estimator=["ash", ASHR], metric="pi0"
    )
    assert r_row["risk"] == pytest.approx(builtin_row["risk"], rel=1e-4)
    assert r_row["pi0"] == pytest.approx(builtin_row["pi0"], abs=1e-3)

    rng = np.random.default_rng(1)
    sigma = rng.uniform(0.5, 2, 300)
    x = rng.standard_t(3, 300) + sigma * rng.normal(size=300)
    np.testing.assert_allclose(riskmc.shrink(x, sigma, ASHR), riskmc.shrink(x, sigma, "ash"), atol=1e-3)


def test_estimator_that_returns_a_reordered_data_frame_is_rejected(write_r):
    prefix = write_r("sorted <- function(x) data.frame(estimate = x)[rev(seq_along(x)), , drop = FALSE]")
    with pytest.raises(riskmc.RiskmcError, match="row names are out of order"):
        run_small_study(estimator=f"{prefix}sorted")


@pytest.mark.parametrize("result", ["rev(x)", "list(estimate = rev(x))"])
def test_estimator_that_returns_a_reordered_named_vector_is_rejected(write_r, result):
    prefix = write_r(f"reverse_order <- function(x) {{ names(x) <- seq_along(x); {result} }}")
    with pytest.raises(riskmc.RiskmcError, match="names are out of order"):
        riskmc.shrink([1.0, 2.0, 3.0], 1, f"{prefix}reverse_order")
