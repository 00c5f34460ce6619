"""Tests of the escaping and typesetting of text in each format of `show`."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import riskmc
from riskmc.reporting.tables import escapes
from support.report_inspection import (
    parse_html_rows,
)
from support.sample_tables import (
    MARKUP_LABEL,
    fill_columns,
    get_sample_table,
    run_exact_study,
    save_sample_table,
)


def test_show_escapes_labels(cli):
    def render(output_format):
        return cli("show", save_sample_table("mixed"), "-f", output_format).stdout

    assert MARKUP_LABEL in render("text")
    assert MARKUP_LABEL in {record["estimator"] for record in json.loads(render("json"))}
    assert f"'{MARKUP_LABEL}" in {
        record["estimator"] for record in csv.DictReader(io.StringIO(render("csv")))
    }
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render("markdown"))
    assert [("text", MARKUP_LABEL)] in [
        [(child.type, child.content) for child in token.children or ()] for token in tokens
    ]


def test_show_escapes_captions_and_renamed_labels():
    caption = f"1. {MARKUP_LABEL}"
    name = "<b>$x$</b>"
    report = riskmc.show(
        get_sample_table("mixed"), caption=caption, rename={"james_stein": name}, rows="estimator"
    )
    html = ElementTree.fromstring(report.to_html())
    assert "".join(html.find("caption").itertext()) == caption
    assert {MARKUP_LABEL, name} <= {row[0] for row in parse_html_rows(report.to_html())}
    assert all(text == "$" for text in html.itertext() if "$" in text)
    paragraph_open, inline, _ = MarkdownIt().enable("table").parse(report.to_markdown())[-6:-3]
    assert (paragraph_open.level, [child.type for child in inline.children]) == (0, ["text"])
    assert inline.children[0].content == caption
    assert r"\textless{}b\textgreater{}\$x\$" in report.to_latex()
    assert r"\caption{1. =\$a\textasciicircum{}2\$ \& " in report.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_show_latex_compiles(cli):
    cli("show", save_sample_table("mixed"), "--se", "-o", "down.tex")
    flags = [
        "--caption",
        MARKUP_LABEL,
        "--label",
        "tab:a_b",
        "--scale",
        "1e-7",
        "--rename",
        f"k={MARKUP_LABEL}",
    ]
    cli("show", "mixed.parquet", "--columns", "estimator,params", *flags, "-o", "across.tex")
    assert all(part in Path("down.tex").read_text() for part in (r"\boldmath", r"\infty", r"\times 10^{8}"))
    body = r"\begin{document}\input{down}\input{across}\end{document}"
    Path("paper.tex").write_text(r"\documentclass{article}\usepackage{booktabs}" + body)
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, check=False
    )
    assert process.returncode == 0, process.stdout


def test_show_latex_uses_display_names_and_math_mode():
    text = riskmc.show(get_sample_table("spikes"), "exact_risk").to_latex()
    assert r"\multicolumn{3}{c}{$\Vert \theta \Vert$}" in text
    assert r"$k$ & Estimator & $0$ & $2$ & $5$ \\" in text
    assert r"James-Stein has $c=\max(0,k-2)$." in text
    assert r"Pretest has threshold${}={}$chi2\_quantile(0.95,k)." in text


def test_show_latex_typesets_notes_and_title():
    results = run_exact_study(estimator=[{"name": "james_stein", "c": 0.3 * 3}, "james_stein_plus"], df=5)
    text = riskmc.show(fill_columns(results, model="poisson")).to_latex()
    assert all(part in text for part in ("Poisson model", "$c=0.9$", r"\mathrm{df}/(\mathrm{df}+2)$"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("θ̂", r"\ensuremath{\hat{\theta}}"),
        ("x̄ ᾱ é", r"\ensuremath{\bar{x}} \ensuremath{\bar{\alpha}} é"),
        ("ℓ₁₀", r"\ensuremath{\ell}\textsubscript{10}"),
        ("n⁻¹", r"n\textsuperscript{\ensuremath{-}1}"),
    ],
)
def test_escape_latex_converts_accents_and_scripts(text, expected):
    assert escapes.escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_escape_latex_output_compiles_unless_reported_unsupported(tmp_path, caplog):
    riskmc.show(run_exact_study(), caption="Риск").to_latex()
    assert "Р (U+0420)" in caplog.text
    texts = [*map(chr, range(0xA1, 0x2300)), *(f"θ{accent}" for accent in escapes.ACCENT_COMMANDS)]
    supported = [
        text for text in map(escapes.escape_latex, texts) if not escapes.find_unsupported_characters(text)
    ]
    lines = [r"\documentclass{article}\begin{document}", *supported, r"\end{document}"]
    (tmp_path / "all.tex").write_text("\n".join(lines), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "all"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(("columns", "is_wide"), [("theta", False), ("k,estimator,theta", True)])
def test_show_warns_if_latex_is_wider_than_page(caplog, columns, is_wide):
    riskmc.show(get_sample_table("spikes"), columns=columns).to_latex()
    assert ("mm wide" in caplog.text) == is_wide
