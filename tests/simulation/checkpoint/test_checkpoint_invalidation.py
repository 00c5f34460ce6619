"""Stored work is never reused after a change to anything on which it depends.

Most edits here change only a branch that no probe takes, so that the probes cannot reveal them.
"""

import functools
import sys
import threading
from pathlib import Path
from textwrap import dedent

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import riskmc
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.simulation.checkpoint import environment
from riskmc.simulation.checkpoint.environment import FileHasher
from riskmc.simulation.checkpoint.function_digest import digest_user_function
from riskmc.simulation.execution import local_executor

REPLICATE_COUNT = 200
ALL_ROWS = {"mine": REPLICATE_COUNT}
STUDY = {"k": 3, "replicates": REPLICATE_COUNT, "theta": {"values": [0, 0, 0]}}
PLUGIN_FOOTER = """
def shrink(x):
    return x * (get_factor() if 0.70 < x[0] < 0.73 else 0.5)
"""
"""A function whose rare branch is taken by a few replicates of the run."""
FACTOR_MODULE = "FACTOR = 0.25\n"
CLASS_SOURCE = """
    class Settings:
        def get(self):
            return 0.25
    """

# The files of each study. Replacing 0.25 in the last one must redo the rows.
SOURCES = {
    "callee": {"plugin.py": "def get_factor(): return 0.25"},
    "global": {"plugin.py": "FACTORS = {'a': [0.25]}\ndef get_factor(): return FACTORS['a'][0]"},
    "default": {"plugin.py": "def get_factor(factor=0.25): return factor"},
    "function_attribute": {"plugin.py": "def get_factor(): return get_factor.value\nget_factor.value = 0.25"},
    "method": {"plugin.py": dedent(CLASS_SOURCE) + "get_factor = Settings().get"},
    "dataclass": {
        "plugin.py": """
            from dataclasses import dataclass
            @dataclass(frozen=True, slots=True)
            class Settings:
                factor: float = 0.25
            def get_factor(): return Settings().factor
            """
    },
    "enum": {
        "plugin.py": """
            import enum
            class Factor(enum.Enum):
                RARE = 0.25
            def get_factor(): return Factor.RARE.value
            """
    },
    "cached": {"plugin.py": "import functools\n@functools.cache\ndef get_factor(): return 0.25"},
    "jitted": {"plugin.py": "import numba\n@numba.njit\ndef get_factor(): return 0.25"},
    "frompyfunc": {
        "plugin.py": "import numpy\nf = numpy.frompyfunc(lambda _: 0.25, 1, 1)\ndef get_factor(): return f(0)"
    },
    "frozen_distribution": {
        "plugin.py": "from scipy import stats\nP = stats.norm(0.25)\ndef get_factor(): return P.mean()"
    },
    "globals": {"plugin.py": "FACTOR = 0.25\ndef get_factor(): return globals()['FAC' + 'TOR']"},
    "library_patch": {
        "plugin.py": """
            import colorsys
            def configure(): colorsys.FACTOR = 0.25
            configure()
            def get_factor(): return colorsys.FACTOR
            """
    },
    "getattr": {
        "plugin.py": "import helper\ndef get_factor(): return getattr(helper, 'factor'.upper())",
        "helper.py": FACTOR_MODULE,
    },
    "deep_import": {
        "plugin.py": "from package.first import get_factor",
        "package/__init__.py": "",
        "package/first.py": "from . import second\ndef get_factor(): return second.FACTOR",
        "package/second.py": FACTOR_MODULE,
    },
    "lazy_import": {
        "plugin.py": "lazy from helper import FACTOR\ndef get_factor(): return FACTOR",
        "helper.py": FACTOR_MODULE,
    },
    "import_in_function": {
        "plugin.py": "def get_factor():\n    import helper\n    return helper.get()",
        "helper.py": "def get():\n    from deep import FACTOR\n    return FACTOR",
        "deep.py": FACTOR_MODULE,
    },
    "relative_import_in_function": {
        "plugin.py": "from package.first import get_factor",
        "package/__init__.py": "",
        "package/first.py": "def get_factor():\n    from .numbers import FACTOR\n    return FACTOR",
        "package/numbers.py": FACTOR_MODULE,
    },
    "computed_import": {
        "plugin.py": "import runpy\ndef get_factor(): return runpy.run_path('helper' + '.py'[:9])['FACTOR']",
        "helper.py": FACTOR_MODULE,
    },
    "file_read_on_import": {
        "plugin.py": "FACTOR = float(open('factor').read())\ndef get_factor(): return FACTOR",
        "factor": "0.25",
    },
    "missing_file_on_import": {
        "plugin.py": """
            import contextlib
            with contextlib.suppress(OSError):
                open('optional')
            def get_factor(): return 0.25
            """
    },
    "file_read_in_rare_branch": {
        "plugin.py": "from pathlib import Path\ndef get_factor(): return float(Path('factor').read_text())",
        "factor": "0.25",
    },
    "file_read_natively": {
        "plugin.py": "from pyarrow import csv\ndef get_factor(): return csv.read_csv('f.csv')[0][0].as_py()",
        "f.csv": "factor\n0.25\n",
    },
}


@pytest.fixture
def write_study(tmp_path, monkeypatch):
    """Return a function that writes source files to the working directory, and returns a config."""
    monkeypatch.chdir(tmp_path)

    def write_files(sources):
        for name, source in sources.items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(dedent(source) + PLUGIN_FOOTER * (name == "plugin.py"))
        return STUDY | {"estimator": {"name": f"{tmp_path}/plugin.py:shrink", "label": "mine"}}

    return write_files


def replace_text(path, old_text, new_text):
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))


def make_config(function):
    return STUDY | {"estimator": {"name": function, "label": "mine"}}


@pytest.mark.parametrize("sources", SOURCES.values(), ids=SOURCES)
def test_edit_redoes_the_rows(write_study, rerun, output_path, sources):
    config = write_study(sources)
    rerun(config)
    assert rerun(config) == {}
    old_risk = pq.read_table(output_path)["risk"]
    replace_text(Path(list(sources)[-1]), "0.25", "0.75")
    assert rerun(config) == ALL_ROWS
    assert pq.read_table(output_path)["risk"] != old_risk


def test_new_function_comment_or_import_in_the_same_file_keeps_the_rows(write_study, rerun):
    config = write_study(
        {"plugin.py": "import warnings\nwarnings.simplefilter('default')\nget_factor = float"}
    )
    rerun(config)
    addition = "# A comment\nimport statistics\nLIMIT = 2\ndef clip(x): return x.clip(-LIMIT, LIMIT)\n"
    Path("plugin.py").write_text(addition + Path("plugin.py").read_text())
    estimators = [config["estimator"], {"name": f"{Path.cwd()}/plugin.py:clip", "label": "clip"}]
    assert rerun(config | {"estimator": estimators}) == {"clip": REPLICATE_COUNT}


@pytest.mark.parametrize(
    "sources",
    [
        {"plugin.py": "import os\ndef get_factor(): return float(os.environ.get('RARE_FACTOR', 0))"},
        {"plugin.py": "import os\nF = float(os.getenv('RARE_FACTOR', 0))\ndef get_factor(): return F"},
        {
            "plugin.py": "def get_factor():\n    import helper\n    return helper.get()",
            "helper.py": "import os\ndef get(): return float(os.getenv('RARE_FACTOR', 0))",
        },
    ],
    ids=["on_call", "on_import", "in_imported_module"],
)
def test_change_of_environment_variable_redoes_the_rows(write_study, rerun, monkeypatch, sources):
    config = write_study(sources)
    rerun(config)
    for value in "0.25", "0.75":
        monkeypatch.setenv("RARE_FACTOR", value)
        assert rerun(config) == ALL_ROWS
    monkeypatch.setenv("UNRELATED_VARIABLE", "1")
    assert rerun(config) == {}


@pytest.mark.parametrize(
    "expression",
    [
        "len(glob.glob('tables/*.txt'))",
        "len(os.listdir('tables'))",
        "int(os.getenv(f'FACTOR_{x.size > 0}', 0))",
    ],
)
def test_input_that_a_function_searches_for_changes_its_digest(tmp_path, monkeypatch, expression):
    monkeypatch.chdir(tmp_path)
    Path("tables").mkdir()
    Path("searching.py").write_text(f"import glob, os\ndef search(x):\n    return x * {expression}\n")

    def compute_digest():
        study = load_study(
            {
                "model": "normal",
                "k": 3,
                "theta": {"shape": "spike", "norm": 1},
                "estimator": "searching.py:search",
            }
        )
        function = study.problems[0].configured_estimators[0].estimator.user_function
        return digest_user_function(function, FileHasher())

    original_digest = compute_digest()
    assert compute_digest() == original_digest
    Path("tables/new.txt").touch()
    monkeypatch.setenv("FACTOR_True", "1")
    assert compute_digest() != original_digest


def test_file_that_only_earlier_replicates_read_is_still_verified(write_study, rerun):
    config = write_study(SOURCES["file_read_in_rare_branch"])
    rerun(config)
    assert rerun(config, replicates=REPLICATE_COUNT + 1) == {"mine": 1}
    Path("factor").write_text("0.75")
    assert rerun(config, replicates=REPLICATE_COUNT + 1) == {"mine": REPLICATE_COUNT + 1}


@pytest.mark.slow
def test_file_that_only_a_worker_process_reads_is_verified(write_study, rerun, monkeypatch):
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    config = write_study(SOURCES["file_read_in_rare_branch"])
    rerun(config, threads=2)
    Path("factor").write_text("0.75")
    assert rerun(config, threads=1) == ALL_ROWS


def test_relative_path_from_another_directory_redoes_the_rows(write_study, rerun, monkeypatch):
    config = write_study(SOURCES["file_read_in_rare_branch"] | {"other/factor": "0.75"})
    rerun(config)
    monkeypatch.chdir("other")
    assert rerun(config) == ALL_ROWS


def test_file_edited_during_a_run_invalidates_its_work(write_study, rerun, output_path):
    config = write_study(SOURCES["file_read_in_rare_branch"])

    def edit_file(completed_fraction):
        if completed_fraction == pytest.approx(1):
            Path("factor").write_text("0.75")

    run_study(load_study(config), output_path, edit_file)
    assert rerun(config) == ALL_ROWS


def test_run_stops_if_input_file_changes_during_simulation(write_study):
    config = write_study({"factor": "0.25"})
    Path("plugin.py").write_text(
        "import pathlib\ndef shrink(x): return x * float(pathlib.Path('factor').read_text())"
    )

    def replace_factor(completed_fraction):
        Path("new").write_text("0.75")
        Path("new").replace("factor")

    with pytest.raises(riskmc.RiskmcError, match="changed during the run"):
        run_study(load_study(config), progress=replace_factor)


def test_probes_detect_state_that_no_digest_covers(rerun, monkeypatch):
    def shrink(x):
        return x * sys.hidden_factor

    for factor in 0.25, 0.75:
        monkeypatch.setattr(sys, "hidden_factor", factor, raising=False)
        assert rerun(make_config(shrink)) == ALL_ROWS


class RareShrinker:
    def __init__(self, factor):
        self.factor = factor
        self.lock = threading.Lock()

    def __call__(self, x):
        return x * (self.factor if 0.70 < x[0] < 0.73 else stats.norm.cdf(0))


@pytest.mark.parametrize(
    "wrap", [lambda shrinker: shrinker, lambda shrinker: functools.partial(shrinker.__call__)]
)
def test_change_to_the_state_of_a_callable_redoes_the_rows(rerun, wrap):
    rerun(make_config(wrap(RareShrinker(0.25))))
    assert rerun(make_config(wrap(RareShrinker(0.25)))) == {}
    assert rerun(make_config(wrap(RareShrinker(0.75)))) == ALL_ROWS


def test_callable_with_inaccessible_state_is_never_reused(rerun, caplog):
    halve = np.frompyfunc(lambda value: value / 2, 1, 1)
    config = make_config(lambda x: halve(x).astype(float))
    rerun(config)
    assert rerun(config) == ALL_ROWS
    assert "cannot be resumed or reused" in caplog.text


@pytest.mark.parametrize("role", ["data", "loss", "metric"])
def test_edit_to_another_function_redoes_the_rows(write_study, rerun, role):
    bodies = {
        "data": "def f(rng, k): return {'theta': rng.normal(size=k) + 0.25 * (rng.random() < 0.02)}",
        "loss": "def f(estimate, theta): return (estimate[0] - theta[0]) ** 2 + 0.25 * (estimate[0] > 99)",
        "metric": "def f(estimate): return estimate[0] + 0.25 * (estimate[0] > 99)",
    }
    write_study({"function.py": bodies[role]})
    config = make_config("ordinary") | {role: f"{Path.cwd()}/function.py:f"}
    if role == "data":
        del config["theta"]
    rerun(config)
    assert rerun(config) == {}
    replace_text(Path("function.py"), "0.25", "0.75")
    assert rerun(config) == ALL_ROWS


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"replicates": REPLICATE_COUNT - 1},
        {"theta": {"values": [0, 0, 1e-9]}},
        {"sigma": 2},
        {"df": 5},
        {"loss": "absolute"},
        {"metric": "bias"},
        {"estimator": {"rule": "x / 2", "label": "mine"}},
        {"estimator": {"rule": "x / c", "c": 3, "label": "mine"}},
    ],
    ids=str,
)
def test_change_of_setting_redoes_the_rows(rerun, change):
    config = STUDY | {"estimator": {"rule": "x / c", "c": 2, "label": "mine"}, "metric": "rmse"}
    rerun(config)
    assert rerun(config | change)["mine"] >= REPLICATE_COUNT - 1


def test_change_of_python_or_riskmc_redoes_the_rows(rerun, monkeypatch):
    config = make_config("sure_soft")
    rerun(config)
    monkeypatch.setattr(sys, "version", f"{sys.version} patched")
    assert rerun(config) == ALL_ROWS
    monkeypatch.setattr(environment, "get_code_version", lambda: "9.9")
    assert rerun(config) == ALL_ROWS


def test_changed_library_redoes_the_rows_but_a_new_one_does_not(rerun, tmp_path, monkeypatch):
    config = make_config("sure_soft")
    metadata_path = tmp_path / "site-packages" / "rival-1.0.dist-info"
    rerun(config)
    metadata_path.mkdir(parents=True)
    monkeypatch.syspath_prepend(metadata_path.parent)
    assert rerun(config) == {}

    config["seed"] = 2
    rerun(config)
    (metadata_path / "RECORD").write_text("another build of the same version")
    assert rerun(config) == ALL_ROWS
    metadata_path.rename(metadata_path.with_name("rival-1.1.dist-info"))
    assert rerun(config) == ALL_ROWS


def test_library_list_has_the_installed_versions():
    libraries = environment.list_libraries()
    for module in np, pa:
        assert libraries[module.__name__].startswith(f"{module.__version__} ")
