"""The real-data functions and commands import only what they use."""

import subprocess
import sys

import pytest
from real_data_samples import AREAS

SIMULATOR_PACKAGES = ("riskmc.simulation", "riskmc.kernels", "riskmc.exact")
SCRIPT = """
import sys
from pathlib import Path

import riskmc
from riskmc.cli import main

x = [28, 8, -3, 7, -1, 1, 18, 12]
riskmc.shrink(x, 10)
riskmc.fit(x, 10).fitted
riskmc.compare(x, 10, ["eb_adm", lambda x, sigma: x / 2])
for command in (
    "shrink data.csv --value y --se se --interval 0.9 -o shrunk.parquet --plot shrunk.svg",
    "compare data.csv --value y --se se --by region -o compared.csv",
):
    main(command.split(), standalone_mode=False)
Path("modules.txt").write_text(" ".join(sys.modules))
"""


@pytest.mark.slow
def test_shrink_and_compare_do_not_import_the_simulator(tmp_path):
    AREAS.to_csv(tmp_path / "data.csv", index=False)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    modules = (tmp_path / "modules.txt").read_text().split()
    assert {"riskmc.real_data.figure", "riskmc.real_data.file_comparison"} <= set(modules)
    assert not [name for name in modules if name.startswith(SIMULATOR_PACKAGES)]


UNUSED_PACKAGES = {
    "chardet",
    "llvmlite",
    "matplotlib",
    "numba",
    "pandas",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "rich",
    "scipy.optimize",
    "scipy.stats",
}


def list_imported_modules(command, directory):
    script = (
        "import sys; from riskmc.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "print(); print(*sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, *command.split()], cwd=directory, text=True
    )
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize("row_count", [8, 24])
@pytest.mark.parametrize(
    "flags",
    [
        "--value y --sigma 1 --summary sd",
        "--value y --se se --covariate income --interval 0.9",
        "--value y --se se -e npmle --save-prior prior.json",
        "--value hits --exposure n --interval 0.9",
        "--value hits --trials n --interval 0.9",
    ],
)
def test_shrink_of_small_data_imports_no_unused_package(tmp_path, flags, row_count):
    AREAS[:row_count].to_csv(tmp_path / "data.csv", index=False)
    assert not list_imported_modules(f"shrink data.csv {flags}", tmp_path) & UNUSED_PACKAGES


def test_default_estimates_of_normal_data_import_no_scipy(tmp_path):
    AREAS.to_csv(tmp_path / "data.csv", index=False)
    modules = list_imported_modules("shrink data.csv --value y --se se", tmp_path)
    assert not modules & {*UNUSED_PACKAGES, "scipy"}


def test_compare_of_small_data_imports_no_numba(tmp_path):
    AREAS[:8].to_csv(tmp_path / "data.csv", index=False)
    assert list_imported_modules("compare data.csv --value y --se se", tmp_path) & UNUSED_PACKAGES == {"rich"}


@pytest.mark.slow
def test_user_function_can_convert_between_pandas_and_pyarrow(tmp_path):
    AREAS.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "own.py").write_text(
        "import pandas, pyarrow\n"
        "def halve(x, sigma):\n"
        "    assert pyarrow.array(pandas.Series([1.0, float('nan')])).null_count == 1\n"
        "    return x / 2\n"
    )
    assert "pandas" in list_imported_modules("shrink data.csv --value y --se se -e own.py:halve", tmp_path)
