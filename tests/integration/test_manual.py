"""Every example of the README and docs/ runs from a clone, and every link leads somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.doc_examples import BLOCK_PATTERN, read_code_blocks
from support.helpers import PROCESS_TIMEOUT_SECONDS
from support.r_functions import HAS_R

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CLONED_DIRECTORIES = ("configs", "examples", "results/baselines")
IS_AVAILABLE = {"r": HAS_R, "gpu": False, "cluster": False, "install": False, "benchmark": False}
"""The values of `requires`. `.ci/run` itself installs riskmc, and benchmarks take up to an hour."""
SHELL_SYNTAX_PATTERN = re.compile(r"[|<>;&$*]")
LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run_command(command, cli):
    """Return the exit status and the output. riskmc runs in this process, unless a shell is needed."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "riskmc" and not SHELL_SYNTAX_PATTERN.search(re.sub(r"'.*?'|\".*?\"| #.*", "", command)):
        result = cli(*arguments)
        return result.exit_code, result.output
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        command,
        shell=True,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
        check=False,
    )
    return process.returncode, process.stdout + process.stderr


def find_missing_lines(block, output):
    """Return the lines of a quotation that are not in `output`, apart from spacing and omissions."""
    printed = " ".join(output.split())
    lines = (" ".join(line.split()).removesuffix("...") for line in block.code.splitlines())
    return [f"{block.location}: {line}" for line in lines if line.strip() not in printed]


@for_each_page
def test_examples_run_and_print_the_quoted_output(page, cli, tmp_path, capsys):
    for directory in CLONED_DIRECTORIES:
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__"))
    namespace = {"__name__": "manual"}
    page_output = ""
    missing_lines = []
    lacks_r = False
    for block in read_code_blocks(page):
        if "title" in block.attributes:
            (tmp_path / block.attributes["title"]).write_text(block.code, encoding="utf-8")
        elif "requires" in block.attributes and not IS_AVAILABLE[block.attributes["requires"]]:
            lacks_r |= block.attributes["requires"] == "r"
        elif block.language == "sh":
            for command in block.commands:
                status, output = run_command(command, cli)
                page_output += output
                assert status == int(block.attributes.get("exit", 0)), (
                    f"{block.location}: {command}\n{output}"
                )
        elif block.language == "python":
            exec(compile(block.code, block.location, "exec"), namespace)
            page_output += "".join(capsys.readouterr())
        elif block.language == "toml":
            tomllib.loads(block.code)
        else:
            assert block.language == "text", f"{block.location} needs a known language, or a title"
            if "kind" not in block.attributes and not lacks_r:
                missing_lines += find_missing_lines(block, page_output)
    assert not missing_lines, "\n".join(missing_lines)


def read_prose(page):
    return BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_resolve(page):
    for file_name, anchor in LINK_PATTERN.findall(read_prose(page)):
        target = page.parent / file_name if file_name else page
        assert target.exists(), file_name
        assert not anchor or anchor in list_anchors(target), f"{file_name}#{anchor}"
