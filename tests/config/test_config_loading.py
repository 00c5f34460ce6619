"""Loading a config file, and the errors for invalid ones."""

import resource

import pytest

import riskmc
from support.helpers import FORMAT_1_TABLE, run_process

VALID_CONFIG = """\
model = "normal"
k = [3, 10]
replicates = 2000

[[theta]]
shape = "spike"
norm = [0, 2]

[[estimator]]
name = "james_stein"
c = "k-2"
"""
POISSON_CONFIG = VALID_CONFIG.replace("normal", "poisson").replace("james_stein", "clevenson_zidek")


def edit_config(old, new, text=VALID_CONFIG):
    assert old in text
    return text.replace(old, new)


INVALID_CONFIGS = [
    (edit_config("replicates", "replicate"), ['unknown key "replicate"', 'Did you mean "replicates"?']),
    (
        edit_config("james_stein", "james-stien"),
        ['estimator 1: unknown name "james-stien"', '"james_stein"?'],
    ),
    (edit_config("norm =", "nrom ="), ["theta 1", '"nrom"', '"norm"?']),
    (edit_config("[3, 10]", "2.5"), ["k = 2.5", "must be an integer"]),
    (edit_config("[3, 10]", "true"), ["k = true", "expected a number"]),
    (edit_config("[3, 10]", "[]"), ["k = []", "empty"]),
    (edit_config("[0, 2]", "nan"), ["norm = nan", "finite"]),
    (edit_config("[0, 2]", "-1"), ["norm = -1", "must be at least 0"]),
    (edit_config("[0, 2]", "{ from = 0, to = 2, step = 1 }"), ["norm", "the number of points"]),
    (edit_config("[0, 2]", '"1,000"'), ["norm", "cannot contain a comma"]),
    (edit_config("[0, 2]", "two"), ["not valid TOML", "requires quotes"]),
    (edit_config("[0, 2]", "{ from = 0, to = 2 }"), ["norm", '"steps" is missing']),
    (edit_config("[0, 2]", '{ from = 0, to = 2, steps = 3, scale = "log" }'), ["norm", "positive endpoints"]),
    (edit_config("k-2", "9**9**9"), ['c = "9**9**9"', "too large"]),
    (edit_config("k-2", "1/(k-3)"), ['c = "1/(k-3)"', "divides by zero at k = 3"]),
    (edit_config("k-2", "sqrt(3-k)"), ["undefined at k = 10"]),
    (edit_config("k-2", "k^2"), ["write ** for a power"]),
    (edit_config("k-2", "__import__('os').getcwd()"), ["not allowed"]),
    (edit_config("k-2", "open(k)"), ['unknown function "open"']),
    (edit_config("k-2", "K-2"), ['unknown name "K"', '"k"?']),
    (edit_config('"normal"', '"poisson"'), ["estimator 1", "james_stein is for the normal model"]),
    (POISSON_CONFIG, ["theta 1", "mean of 0", "normalized loss"]),
    (edit_config('model = "normal"', ""), ['"model" is missing']),
    (edit_config("2000", "2000\nprecision = 0.1"), ["not both"]),
    (edit_config("2000", "2000\nseed = -1"), ["seed = -1"]),
    (edit_config("2000", "2000\nsigma = 0"), ["sigma: 0 cannot", "greater than 0"]),
    (edit_config("2000", '2000\nloss = "square"'), ['"square"', '"squared"?']),
    (edit_config("2000", '2000\nbaseline = "stein"'), ['unknown baseline "stein"']),
    (
        edit_config("2000", '2000\nmethod = "exact"\nloss = "absolute"'),
        ["no exact absolute risk", "james_stein"],
    ),
    (VALID_CONFIG + "seed = 2", ['estimator 1: "seed" is a top-level key']),
    (VALID_CONFIG + '[[estimator]]\nphi = "c"\nc = 1\ncc = 2', ['estimator 2: unknown key "cc"']),
    (VALID_CONFIG + '[[estimator]]\nphi = "2*c"\nc = "k-2"\nlabel = "james_stein"', ["a distinct label"]),
    (
        VALID_CONFIG + '[sigma]\nshape = "linear"\nlow = 1\nhigh = 2\n[[estimator]]\nname = "sure_soft"',
        ["unequal variances"],
    ),
    (edit_config("k = ", "k = = "), ["not valid TOML", "line 2"]),
]
OVERSIZED_CONFIGS = [
    (edit_config("[3, 10]", "10_000_001"), "at most 1e+07"),
    (edit_config("2000", "1e16"), "at most 1e+15"),
    (edit_config("[0, 2]", "{ from = 0, to = 1, steps = 1e9 }"), "at most 1e+06"),
    (edit_config("[0, 2]", "{ from = 0, to = 1, steps = 1e6 }"), "2,000,000 rows; the limit is 1,000,000"),
    (edit_config("[0, 2]", "1.1e6"), "limit is 1e+06"),
    (edit_config("[0, 2]", "{ from = 0, to = 2e6, steps = 5e5 }"), "limit is 1e+06"),
    (edit_config("[0, 2]", "2e12\nrest = 1", POISSON_CONFIG), "limit is 1e+12"),
    (VALID_CONFIG + "#" * 10**7, "limit of 10 MB"),
    (edit_config("k-2", "1+" * 1000 + "1"), "limit is 2,000"),
    (edit_config("k-2", "-" * 60 + "k"), "limit of 50 levels"),
    (edit_config("k-2", "(" * 900 + "k" + ")" * 900), "limit of 50 levels"),
]


@pytest.mark.parametrize(
    ("text", "expected"), INVALID_CONFIGS, ids=[expected[0] for _, expected in INVALID_CONFIGS]
)
def test_run_reports_invalid_config_and_preserves_existing_output(cli, tmp_path, text, expected):
    (tmp_path / "study.toml").write_text(text)
    (tmp_path / "out.parquet").write_bytes(FORMAT_1_TABLE)
    result = cli("run", "study.toml", "-o", "out.parquet")
    assert result.exit_code == 2
    (message,) = [line for line in result.stderr.splitlines() if not line.startswith("Compiling")]
    assert message.startswith("Error: study.toml")
    assert all(part in message for part in expected), message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.parquet", "study.toml"]
    assert (tmp_path / "out.parquet").read_bytes() == FORMAT_1_TABLE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"), OVERSIZED_CONFIGS, ids=[expected for _, expected in OVERSIZED_CONFIGS]
)
def test_run_rejects_oversized_config_within_two_gigabytes(tmp_path, text, expected):
    (tmp_path / "study.toml").write_text(text)
    memory_limits = (2 * 2**30,) * 2
    result = run_process(
        "run",
        "study.toml",
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, memory_limits),
    )
    assert result.returncode == 2
    assert expected in result.stderr


def test_run_rejects_unwritable_output_before_simulating(cli, tmp_path):
    (tmp_path / "study.toml").write_text(edit_config("2000", "1e15"))
    result = cli("run", "study.toml", "-o", "study.toml/out.parquet")
    assert result.exit_code == 2
    assert "study.toml/out.parquet: cannot be written" in result.stderr


def test_config_file_accepts_equivalent_encodings_and_notations(tmp_path):
    texts = (
        VALID_CONFIG,
        "\ufeff" + VALID_CONFIG.replace("\n", "\r\n"),
        edit_config("2000", "2e3"),
        edit_config("[[theta]]", "# θ\n[theta]"),
    )
    for index, text in enumerate((*texts, edit_config("k-2", " k − 2"))):
        (tmp_path / f"{index}.toml").write_bytes(text.encode())
        assert riskmc.run(tmp_path / f"{index}.toml").equals(riskmc.run(tmp_path / "0.toml"))
