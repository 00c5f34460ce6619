"""The contents of the page of `riskmc report`, its limits, and its output file."""

import base64
import json
import logging
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.reporting.report import figures, provenance, tables, values
from support.helpers import DATA_DIRECTORY, RISKMC_COMMAND, ROOT
from support.report_inspection import parse_html_rows
from support.sample_tables import (
    SAMPLE_TABLE_NAMES,
    fill_columns,
    get_metrics_table,
    get_sample_table,
    get_single_theta_table,
    run_exact_study,
    save_sample_table,
)

STORED_TABLES = [*(ROOT / "results" / "baselines").glob("*.parquet"), *DATA_DIRECTORY.rglob("*.parquet")]
VOID_TAGS = {"meta", "link", "img", "source", "br"}
MARKUP = "</title></pre><u id='x'>&lt; \"$a$\" --> {0}"
"""Text that would create an element, or change, if it were not escaped."""


class ParsedPage(HTMLParser):
    """The text and the elements of a page. Parsing fails unless every element is closed in order."""

    def __init__(self, source):
        super().__init__()
        self.source = source
        self.text = ""
        self.elements = []
        self._open_tags = []
        self.feed(source)
        assert not self._open_tags

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag not in VOID_TAGS:
            self._open_tags.append(tag)

    def handle_endtag(self, tag):
        assert self._open_tags.pop() == tag

    def handle_data(self, data):
        self.text += data

    def list_attributes(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def list_headings(self):
        return re.findall("<h2>(.*)</h2>", self.source)

    def list_tables(self, section_id):
        section = re.search(f'<section id="{section_id}">.*?</section>', self.source, re.DOTALL)[0]
        sources = re.findall("<table.*?</table>", section.replace("<br>", " "), re.DOTALL)
        return list(map(parse_html_rows, sources))


def build_page(table, **options):
    return ParsedPage(riskmc.report(table, **options).to_html())


def replace_provenance(table, **entries):
    metadata = json.loads(table.schema.metadata[b"riskmc"]) | entries
    return table.replace_schema_metadata({"riskmc": json.dumps(metadata)})


def draw_regression(rng, k):
    design = rng.normal(size=(20, k))
    return {"theta": np.ones(k), "design": design, "response": design.sum(axis=1) + rng.normal(size=20)}


def fit_ridge(design, response, penalty=1.0):
    return np.linalg.solve(design.T @ design + penalty * np.eye(design.shape[1]), design.T @ response)


@pytest.fixture
def skip_figures(monkeypatch):
    """Omit the figures, which take most of the time."""
    monkeypatch.setattr(values, "render_figure", lambda rows, column, names: [])


@pytest.mark.usefixtures("skip_figures")
@pytest.mark.parametrize("path", sorted(STORED_TABLES), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_table_has_every_section(path):
    page = build_page(path)
    assert page.list_headings()[:3] == ["Design", "Ranking", "Risk"]
    assert page.list_headings()[-2:] == ["Flags and failures", "Config and versions"]
    assert "No table" not in page.text
    assert json.loads(pq.read_schema(path).metadata[b"riskmc"])["config"].strip() in page.text


@pytest.mark.usefixtures("skip_figures")
@pytest.mark.parametrize("name", SAMPLE_TABLE_NAMES)
def test_links_lead_to_sections(name):
    page = build_page(get_sample_table(name))
    section_links = [f"#{section['id']}" for section in page.list_attributes("section")]
    assert {link["href"] for link in page.list_attributes("a")} == set(section_links)
    assert len(set(section_links)) == len(section_links)


@pytest.mark.slow
def test_each_metric_and_vector_has_a_figure_and_a_table():
    page = build_page(get_metrics_table())
    value_headings = page.list_headings()[2:-2]
    assert value_headings[:3] == ["Risk", "Risk / ordinary risk", "Risk − baseline risk"]
    assert value_headings[3:] == ["MSE", "Coverage", "Bias", "Risk of the coordinate"]
    assert len(page.list_attributes("img")) == len(page.list_attributes("source")) == len(value_headings)
    assert "with no coverage, from: third." in page.text
    (bias_table,) = page.list_tables("value-6")
    assert [cells[0] for cells in bias_table if cells[0].isdigit()] == ["1", "2", "3"]


@pytest.mark.usefixtures("skip_figures")
def test_table_equals_that_of_show():
    table = get_sample_table("spikes")
    assert build_page(table).list_tables("value-1") == [
        parse_html_rows(riskmc.show(table, se=True).to_html())
    ]


@pytest.mark.usefixtures("skip_figures")
def test_wide_table_has_standard_errors_below_values():
    page = build_page(DATA_DIRECTORY / "stream_1" / "sparse_means.parquet", value="risk")
    assert len(page.list_attributes("small")) == 56


@pytest.mark.usefixtures("skip_figures")
def test_ranking_is_in_order_of_risk():
    (ranking,) = build_page(get_single_theta_table(), rename={"pretest": "PT"}).list_tables("ranking")
    assert [cells[0] for cells in ranking[1:]] == ["oracle", "1", "2"]
    assert [cells[1] for cells in ranking[2:]] == ["James-Stein", "PT"]


@pytest.mark.usefixtures("skip_figures")
def test_win_counts_exclude_oracles_and_uncontested_problems():
    table = get_sample_table("spikes")  # Each problem has James-Stein, the pretest and an oracle.
    risks = [1, 2, 0] * 3 + [2, 1, 0] + [1, 1, 0] + [1, 2, 0]
    table = table.set_column(table.column_names.index("risk"), "risk", pa.array(risks, pa.float64()))
    win_counts = build_page(table.slice(0, 16)).list_tables("ranking")[0]
    assert win_counts[1:] == [["James-Stein", "4 of 5"], ["Pretest", "2 of 5"]]


def test_study_without_ordinary_estimator_has_no_ratio():
    estimator = {"name": fit_ridge, "penalty": [0.1, 1, 10]}
    page = build_page(riskmc.run({"k": 3, "data": draw_regression, "estimator": estimator}, replicates=20))
    assert page.list_headings()[2:-2] == ["Risk"]
    assert "no ratio or verdict in 3 rows" in page.text
    assert len(page.list_attributes("img")) == 1


@pytest.mark.usefixtures("skip_figures")
def test_exact_study_has_no_replicates_or_seed():
    page = build_page(run_exact_study())
    assert "every risk is exact" in page.text
    assert "Seed" not in page.text


@pytest.mark.usefixtures("skip_figures")
def test_table_without_metadata_has_a_notice():
    assert "stores no config" in build_page(get_metrics_table().to_pandas()).text


@pytest.mark.usefixtures("skip_figures")
def test_flags_failures_and_warnings_are_listed():
    table = get_single_theta_table()
    assert "No row is flagged." in build_page(table).text
    flags = pa.array(["failed_replicates", "", ""])
    table = table.set_column(table.column_names.index("flags"), "flags", flags)
    table = table.append_column("on_error", pa.array(["skip", "stop", None]))
    table = table.append_column("failures", pa.array([40, 0, None]))
    page = build_page(table.append_column("warnings", pa.array([0, 7, None])))
    assert "This study has 1 flagged row, 40 failures, 7 warnings" in page.text
    header, *lines = page.list_tables("flags")[0]
    assert header == ["Estimator", "Flags", "Failures", "Warnings", "Replicates"]
    assert lines[:2] == [
        ["James-Stein", "failed_replicates", "40", "0", "2000"],
        ["Pretest", "", "0", "7", "2000"],
    ]


@pytest.mark.usefixtures("skip_figures")
def test_failure_message_is_listed_as_text():
    def fail_if_positive(x):
        if x[0] > 0:
            raise ValueError(MARKUP)
        return x

    estimators = [{"name": fail_if_positive, "label": "fragile"}, "james_stein"]
    config = {"k": 5, "theta": {"shape": "spike", "norm": 0}, "estimator": estimators, "on_error": "skip"}
    table = riskmc.run(config, replicates=100)
    page = build_page(table)
    assert f"fragile: {table['failures'][0]}, for example at replicate" in page.text
    assert MARKUP in page.text
    assert not page.list_attributes("u")


def test_user_text_is_never_markup():
    table = run_exact_study(estimator=[{"name": "james_stein", "label": MARKUP}, "pretest"])
    table = fill_columns(table, params=f"note={MARKUP}", loss=MARKUP, flags=MARKUP, theta_draw=MARKUP)
    table = table.append_column(MARKUP, table["risk"]).append_column(f"{MARKUP}_se", table["risk_se"])
    mapping = {MARKUP: MARKUP}
    table = replace_provenance(table, config=f"# {MARKUP}", plugins=mapping, versions=mapping, device=MARKUP)
    page = build_page(table, value=MARKUP, title=MARKUP, rename={"pretest": f"{MARKUP}\0", "k": MARKUP})
    assert not page.list_attributes("u")
    assert page.text.count(MARKUP) == page.text.count("<u id=") > 20
    assert "\0" not in page.source
    (image,) = page.list_attributes("img")
    assert MARKUP in image["alt"]
    svg = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
    assert MARKUP in [element.text for element in svg.findall(".//{*}text")]


def test_page_has_a_policy_and_only_data_urls():
    page = build_page(get_sample_table("spikes"), value="risk")
    assert page.list_attributes("meta")[1]["content"].startswith("default-src 'none'; img-src data:;")
    assert not page.list_attributes("script")
    assert "url(" not in page.source
    for _, attributes in page.elements:
        for name in attributes.keys() & {"src", "srcset", "href"}:
            assert attributes[name].startswith(("data:", "#"))


@pytest.mark.slow
def test_page_does_not_depend_on_process_or_matplotlib_style(tmp_path):
    path = DATA_DIRECTORY / "stream_1" / "custom.parquet"
    output_path = tmp_path / "page.html"
    subprocess.run([*RISKMC_COMMAND, "report", path, "--value=risk", "-o", output_path], check=True)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 20, "savefig.bbox": "tight"}):
        assert riskmc.report(path, value="risk").to_html().encode() == output_path.read_bytes()
        assert matplotlib.rcParams["font.size"] == 20


@pytest.mark.slow
def test_large_table_is_split_by_setting_and_keeps_every_row():
    theta = {"shape": "spike", "norm": {"from": 0, "to": 10, "steps": 100}}
    table = run_exact_study(
        k=[3, 5, 10, 20, 50], theta=theta, estimator={"name": "james_stein", "c": [*range(20)]}
    )
    page = build_page(table, value="risk")
    assert page.list_attributes("details") == [{"class": "unprinted"}] * 5
    assert (
        sum(cells[-2].startswith("c = ") for part in page.list_tables("value-1") for cells in part[1:-1])
        == 10**4
    )
    assert page.list_attributes("img")[0]["src"].startswith("data:image/png")
    assert 'class="notice"' not in page.source
    assert len(page.source) < 3e6


def test_each_exceeded_limit_has_a_notice(monkeypatch):
    monkeypatch.setattr(tables, "MAX_RESULT_COUNT", 6)
    monkeypatch.setattr(figures, "MAX_POINT_COUNT", 10)
    monkeypatch.setattr(provenance, "MAX_CONFIG_LENGTH", 6000)
    page = build_page(replace_provenance(get_sample_table("spikes"), config="k" * 7000), value="risk")
    assert "Only the first 6 of 18 results" in page.text
    assert "No figure: it would have 18 points" in page.text
    assert "Only the first 6,000 characters" in page.text
    assert "(18 rows, 2,000 replicates)" in page.text


def test_refused_figure_is_replaced_by_a_notice():
    estimators = [{"name": "james_stein", "label": f"rule {index}"} for index in range(41)]
    page = build_page(run_exact_study(estimator=estimators), value="risk")
    assert "No figure: a figure can distinguish at most 40 curves" in page.text
    assert "This summary omits 25 more lines" in page.text


def test_omitted_rows_have_a_notice_when_logging_is_silenced(caplog):
    caplog.set_level(logging.ERROR, "riskmc")
    assert "with no coverage" in build_page(get_metrics_table(), value="coverage").text
    assert logging.getLogger("riskmc").level == logging.ERROR


@pytest.mark.usefixtures("skip_figures")
def test_duplicate_rows_are_an_error():
    with pytest.raises(riskmc.RiskmcError, match="same row more than once"):
        riskmc.report(pa.concat_tables([get_sample_table("one")] * 2))


@pytest.mark.usefixtures("skip_figures")
def test_command_applies_its_options(cli):
    path = save_sample_table("spikes")
    assert "Wrote spikes.html" in cli("report", path, "-wk=4", "--value=excess,risk_per_coordinate").stderr
    page = ParsedPage(Path("spikes.html").read_text(encoding="utf-8"))
    assert "<h1>spikes</h1>" in page.source
    assert page.list_headings()[2:-2] == ["Risk − ordinary risk", "Risk per coordinate"]
    assert "9 of the table's 18 rows" in page.text


@pytest.mark.usefixtures("skip_figures")
def test_command_backs_up_an_unrelated_file_and_replaces_its_own(cli):
    path = save_sample_table("one")
    Path("one.html").write_text("notes")
    assert "moved to the backup" in cli("report", path).stderr
    assert "backup" not in cli("report", path, "--title=Other").stderr
    assert [backup.read_text() for backup in Path().glob("one.*.html")] == ["notes"]


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [("-oone.pdf", "must end in one of .html"), ("-olink.html", "it is an input"), ("--value=rsk", '"risk"')],
)
def test_command_rejects_invalid_option(cli, option, expected_message):
    path = save_sample_table("one")
    Path("link.html").symlink_to(path)
    result = cli("report", path, option)
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert {entry.name for entry in Path().iterdir()} == {path, "link.html"}
