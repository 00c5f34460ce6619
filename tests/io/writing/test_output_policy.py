"""The output policy: a recorded output is replaced, an input rejected, and any other file backed up."""

import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.io.writing.output_policy import OutputKind, open_output
from riskmc.results.storage import read_table
from support.helpers import RISKMC_COMMAND, make_spike_theta

STUDY = 'model = "normal"\nreplicates = 100\nestimator = "james_stein"\n[theta]\nfile = "{}"\ncolumn = "x"\n'
KEEP_STUDY = """
model = "normal"
replicates = 200
estimator = "ordinary"
keep = "kept.parquet"
theta = { values = [1, 2, 3, 4] }
"""
READING_ESTIMATOR = """
import numpy as np

def scale(x, sigma):
    return x * np.loadtxt("factor.csv")
"""
DATA_FLAGS = "data.csv --value x --sigma 1"
WRITING_COMMANDS = [
    ("run study.toml -o", "out.parquet"),
    ("run study.toml -o", "Makefile"),
    ("run study.toml --keep", "out.parquet"),
    ("worst study.toml -o", "out.parquet"),
    (f"shrink {DATA_FLAGS} -e ordinary -o", "out.csv"),
    (f"shrink {DATA_FLAGS} -e ordinary -o", "out.parquet"),
    (f"shrink {DATA_FLAGS} -e ordinary --dpi 30 --plot", "out.png"),
    (f"compare {DATA_FLAGS} -e ordinary -o", "out.csv"),
    (f"compare {DATA_FLAGS} -e ordinary -o", "out.parquet"),
    *(
        ("show table.parquet -o", f"out.{extension}")
        for extension in ("txt", "csv", "tex", "md", "html", "json")
    ),
    ("plot table.parquet -o", "out.pdf"),
    ("plot table.parquet -o", "out.svg"),
    ("galton --dpi 30 -o", "out.png"),
    ("init", "out.toml"),
]
TEST_OUTPUT = OutputKind("a test output")


@pytest.fixture
def run_command(cli):
    """Run a command line in a directory with a data file, a study that reads it, and the study's table."""

    def run_command_line(command_line, exit_code=0):
        result = cli(*shlex.split(command_line))
        assert result.exit_code == exit_code, result.stderr
        return result

    Path("data.csv").write_text("x\n1\n2\n4\n8\n-3\n5\n")
    Path("study.toml").write_text(STUDY.format("data.csv"))
    run_command_line("run study.toml -o table.parquet")
    return run_command_line


def list_backups(path):
    return sorted(Path(path).parent.glob(f"{Path(path).stem}.[0-9]*"))


def read_directory():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def write_output(path, content, compute_seconds=0):
    with open_output(path, TEST_OUTPUT, (), compute_seconds) as file:
        file.write(content)


@pytest.mark.parametrize(("command", "name"), WRITING_COMMANDS)
def test_unrelated_file_is_backed_up_and_recorded_output_is_replaced(run_command, command, name):
    Path(name).write_bytes(b"a,b\n1,2\n")
    result = run_command(f"{command} {name}")
    (backup_path,) = list_backups(name)
    assert backup_path.read_bytes() == b"a,b\n1,2\n"
    assert re.search(f"moved to the backup .*{backup_path}", result.stderr)

    Path("data.csv").write_text("x\n1\n2\n4\n8\n-3\n50\n")
    run_command("run study.toml -o table.parquet")
    paths_before = set(Path().rglob("*"))
    assert "backup" not in run_command(f"{command} {name}").stderr
    assert set(Path().rglob("*")) == paths_before


@pytest.mark.parametrize(
    "command",
    [
        "run parquet.toml -o data.parquet",
        "run parquet.toml -o symlink.parquet",
        "run parquet.toml -o hardlink.parquet",
        "run parquet.toml --keep data.parquet",
        "worst parquet.toml -o data.parquet",
        "run study.toml -o config.parquet",
        f"shrink {DATA_FLAGS} -o ./data.csv",
        f"shrink {DATA_FLAGS} --plot data.png",
        f"compare {DATA_FLAGS} -o data.csv",
        f"shrink {DATA_FLAGS} -e reading.py:scale -o factor.csv",
        f"compare {DATA_FLAGS} -e reading.py:scale,ordinary -o factor.csv",
        "run -k 3 --norm 1 -n 50 -e reading.py:scale -o factor.parquet",
        "show table.parquet -f csv -o table.parquet",
        "show table.parquet -f text -o study.toml",
        "show table.parquet -o data.csv",
        "plot table.parquet -o data.png",
        "galton --theta data.csv -o data.png",
    ],
)
def test_input_is_rejected(run_command, command):
    pq.write_table(pa.table({"x": [1.0, 2, 3]}), "data.parquet")
    Path("symlink.parquet").symlink_to("data.parquet")
    Path("hardlink.parquet").hardlink_to("data.parquet")
    Path("config.parquet").symlink_to("study.toml")
    Path("factor.parquet").symlink_to("factor.csv")
    Path("data.png").symlink_to("data.csv")
    Path("parquet.toml").write_text(STUDY.format("data.parquet"))
    Path("reading.py").write_text(READING_ESTIMATOR)
    Path("factor.csv").write_text("0.5\n")
    files_before = read_directory()
    assert "it is an input" in run_command(command, exit_code=2).stderr
    assert read_directory() == files_before


def test_output_of_another_command_is_backed_up(run_command):
    run_command(f"shrink {DATA_FLAGS} -e ordinary -o out.csv")
    shrunk = Path("out.csv").read_bytes()
    assert "was a result of shrink" in run_command("show table.parquet -o out.csv").stderr
    assert [path.read_bytes() for path in list_backups("out.csv")] == [shrunk]


def test_edited_table_is_backed_up_although_it_retains_its_metadata(run_command):
    edited = pq.read_table("table.parquet").append_column("note", pa.array(["checked"]))
    pq.write_table(edited, "table.parquet")
    assert "has changed" in run_command("run study.toml -o table.parquet").stderr
    assert [pq.read_table(path) for path in list_backups("table.parquet")] == [edited]


def test_unrecorded_table_with_the_same_rows_needs_no_backup(run_command):
    Path("copy.parquet").write_bytes(Path("table.parquet").read_bytes())
    run_command("run study.toml -o copy.parquet")
    assert list_backups("copy.parquet") == []


@pytest.mark.parametrize(("replicates", "backup_count"), [(100, 1), (1000, 0)])
def test_expensive_table_is_backed_up_unless_its_rows_are_reproduced(
    tmp_path, monkeypatch, replicates, backup_count
):
    monkeypatch.setattr("riskmc.io.writing.output_policy.MAX_REPLACEABLE_SECONDS", -1)
    config = {"k": 5, "theta": make_spike_theta(1), "estimator": "james_stein"}
    output = tmp_path / "out.parquet"
    expensive = riskmc.run(config, output, replicates=1000)
    assert riskmc.run(config, output, replicates=replicates).equals(read_table(output))
    assert [read_table(path).equals(expensive) for path in list_backups(output)] == [True] * backup_count


@pytest.mark.parametrize(("compute_seconds", "expected"), [(59, []), (61, [b"old"])])
def test_output_is_backed_up_if_it_took_over_a_minute(tmp_path, compute_seconds, expected):
    write_output(tmp_path / "out.txt", b"old", compute_seconds)
    write_output(tmp_path / "out.txt", b"new")
    assert [path.read_bytes() for path in list_backups(tmp_path / "out.txt")] == expected


def test_keep_file_of_another_table_is_backed_up_once(run_command):
    Path("keep.toml").write_text(KEEP_STUDY)
    for _ in range(2):
        run_command("run keep.toml")
        run_command("run keep.toml -n 10 -o quick.parquet")
    assert pq.read_table("kept.parquet").num_rows == 10
    assert sorted(pq.read_table(path).num_rows for path in list_backups("kept.parquet")) == [10, 200]


def test_keep_file_without_a_table_is_backed_up_by_a_shorter_run(run_command):
    Path("keep.toml").write_text(KEEP_STUDY)
    for replicates in (200, 200, 10):
        riskmc.run("keep.toml", replicates=replicates)
    assert [pq.read_table(path).num_rows for path in list_backups("kept.parquet")] == [200]


def test_study_inputs_are_rejected_before_the_simulation(tmp_path):
    output = tmp_path / "prior.parquet"
    output.write_bytes(b"prior")
    study = replace(
        load_study({"k": 5, "theta": make_spike_theta(1), "estimator": "james_stein"}), config_files=(output,)
    )
    with pytest.raises(riskmc.RiskmcError, match="it is an input"):
        run_study(study, output, progress=pytest.fail)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run study.toml -o out.parquet --keep alias.parquet", "keep names the result table itself"),
        (f"shrink {DATA_FLAGS} -o out.parquet --plot alias.png", "refer to the same file"),
    ],
)
def test_two_outputs_with_one_target_are_rejected(run_command, command, message):
    Path("alias.parquet").symlink_to("out.parquet")
    Path("alias.png").symlink_to("out.parquet")
    assert message in run_command(command, exit_code=2).stderr
    assert not Path("out.parquet").exists()


def test_backups_with_one_timestamp_get_distinct_names(tmp_path):
    path = tmp_path / "out.txt"
    for content in (b"first", b"second", b"third"):
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
        write_output(path, b"new")
    assert {backup.read_bytes() for backup in list_backups(path)} == {b"first", b"second", b"third"}


def test_links_are_preserved(tmp_path):
    target = tmp_path / "target.txt"
    target.write_bytes(b"old")
    (tmp_path / "symlink.txt").symlink_to(target)
    (tmp_path / "hardlink.txt").hardlink_to(target)
    write_output(tmp_path / "symlink.txt", b"new")
    assert (tmp_path / "symlink.txt").is_symlink()
    assert target.read_bytes() == b"new"
    assert [path.read_bytes() for path in (tmp_path / "hardlink.txt", *list_backups(target))] == [b"old"] * 2


def test_file_that_appears_during_the_write_is_backed_up(tmp_path):
    path = tmp_path / "out.txt"
    with open_output(path, TEST_OUTPUT, ()) as file:
        file.write(b"new")
        path.write_bytes(b"concurrent")
    assert [backup.read_bytes() for backup in list_backups(path)] == [b"concurrent"]


def test_failed_write_leaves_the_existing_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_bytes(b"old")
    with pytest.raises(TypeError):
        write_output(path, "not bytes")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {path: b"old"}


def test_unwritable_cache_directory_causes_a_backup(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    for content in (b"old", b"old", b"new"):
        write_output(tmp_path / "out.txt", content)
    assert [path.read_bytes() for path in list_backups(tmp_path / "out.txt")] == [b"old"]


@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="needs /dev/stdout")
def test_redirected_standard_output_is_rejected(run_command):
    Path("log.txt").write_text("earlier lines\n")
    with Path("log.txt").open("a") as log:
        command = [*RISKMC_COMMAND, "show", "table.parquet", "-f", "csv", "-o", "/dev/stdout"]
        result = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert "standard output" in result.stderr
    assert Path("log.txt").read_text() == "earlier lines\n"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_special_files_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for path in (tmp_path / "pipe", tmp_path / "loop", tmp_path):
        with pytest.raises(riskmc.RiskmcError, match="not a regular file"):
            write_output(path, b"new")


def test_input_is_rejected_through_a_missing_directory(run_command):
    Path("values.csv").write_text("x\n1\n5\n9\n4\n")
    result = run_command("shrink values.csv --sigma 1 -o missing/../values.csv", exit_code=2)
    assert "it is an input" in result.stderr
    assert Path("values.csv").read_text() == "x\n1\n5\n9\n4\n"
