"""The report says what the comparison holds, in each format, and keeps users' text as text."""

import base64
import csv
import html
import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import likebayes_pm as lb
from likebayes_pm.results.plots.selection import live_model
from likebayes_pm.results.report import figures as report_figures
from likebayes_pm.results.report import tables
from likebayes_pm.results.report.writing import markdown_text
from tests.results.reported import AWKWARD, awkward_comparison, branches, coin, coin_comparison, coins

pytestmark = pytest.mark.filterwarnings("error:No .*:RuntimeWarning")  # a figure that failed

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
LOG_BIASED, LOG_FAIR = -math.log(21 * math.comb(20, 5)), 20 * math.log(0.5)


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def tags(page):
    return set(re.findall(r"<([a-zA-Z][a-z0-9]*)", page))


def figure_texts(page):
    """The text in each SVG of the page, which must be well-formed."""
    images = [base64.b64decode(found) for found in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    return [[node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")] for svg in images]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return coin_comparison().report(tmp_path_factory.mktemp("report") / "coins.html").read_text("utf-8")


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "awkward.html"
    return lb.write_report(awkward_comparison(), path, title=AWKWARD[0], command=AWKWARD[0])


def test_the_page_leads_with_the_conclusion_and_has_each_section_in_order(page):
    text = words(page)
    assert text.index(coin_comparison().conclusion) < text.index("Log evidence")
    assert re.findall(r"<h2>(.*?)</h2>", page) == [
        "Comparison",
        "Estimates",
        "Priors, posteriors and profiles",
        "Diagnostics",
        "Predictive checks",
        "Methods",
    ]
    assert set(re.findall(r'href="#(\w+)"', page)) == set(re.findall(r'<section id="(\w+)"', page))


def test_the_page_gives_the_exact_figures(page):
    text, factor = words(page).replace("−", "-"), math.exp(LOG_BIASED - LOG_FAIR)
    assert f"biased {LOG_BIASED:.2f} 0 1 {factor / (1 + factor):.3f}" in text
    assert f"fair {LOG_FAIR:.2f} {LOG_FAIR - LOG_BIASED:.2f} 1 : {factor:.2f}" in text
    ml, mean, low, high = map(float, re.search(r" p (\S+) (\S+) \S+ \((\S+), (\S+)\)", text).groups())
    assert ml == 0.75
    assert [mean, low, high] == pytest.approx(
        [16 / 22, 0.5283, 0.8872], abs=0.015
    )  # Beta(16, 6), 4,000 draws


def test_the_methods_give_priors_seed_versions_and_checksum(page):
    text, record = words(page), coin_comparison().analyses["biased"].provenance
    for fact in ("Beta(alpha=1, beta=1)", "seed was 11", f"PyMC {pm.__version__}", record.data_checksum):
        assert fact in text[text.rindex("Methods") :]


def test_the_page_holds_its_figures_and_refers_to_nothing_outside(page):
    legends = {text for figure in figure_texts(page) for text in figure}
    assert {
        "Log Bayes factor",
        "Prior",
        "Posterior",
        "Profile log-likelihood",
        "95% of simulations",
    } <= legends
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert not tags(page) & {"script", "link", "iframe"}


def test_a_loaded_comparison_keeps_all_that_needs_no_simulation(page, tmp_path):
    loaded = lb.load(lb.save(coin_comparison(), tmp_path / "coins.nc"))
    again = loaded.report(tmp_path / "again.html").read_text("utf-8")
    assert (
        re.findall(r"<table>.*?</table>", again, re.S)[:4]
        == re.findall(r"<table>.*?</table>", page, re.S)[:4]
    )
    legends = {text for figure in figure_texts(again) for text in figure}
    assert {"Posterior", "Profile log-likelihood"} <= legends
    assert "Prior" not in legends
    assert "load(path, models)" in words(again)
    whole = lb.load(tmp_path / "coins.nc", coins()).report(tmp_path / "whole.html").read_text("utf-8")
    assert words(whole) == words(page)


def test_a_model_whose_data_changed_since_is_not_simulated_from(tmp_path):
    model = coin()
    analysis = lb.analyse(model, draws=100, random_seed=1, progressbar=False)
    assert "95% of simulations" in lb.write_report(analysis, tmp_path / "before.md").read_text("utf-8")
    pm.set_data({"tosses": np.zeros(20, int)}, model=model)
    assert (
        lb.write_report(analysis, tmp_path / "after.md").read_bytes() == (tmp_path / "before.md").read_bytes()
    )
    unchecked = lb.write_report(replace(analysis, check=None), tmp_path / "unchecked.md")
    assert "95% of simulations" not in unchecked.read_text("utf-8")


def test_failed_diagnostics_stand_beside_the_conclusion(tmp_path):
    analyses = coin_comparison().analyses
    failed = replace(analyses["biased"].evidence, reliable=False, se=0.8, notes=("The bridge fell.",))
    checks = lb.Diagnostics(max_r_hat=1.3, min_ess=12.0, divergences=7, problems=("R-hat is 1.300 for p",))
    with pytest.warns(lb.ReliabilityWarning):
        doubtful = lb.compare(
            analyses | {"biased": replace(analyses["biased"], evidence=failed, diagnostics=checks)}
        )
    for name in ("doubtful.html", "doubtful.md"):
        text = doubtful.report(tmp_path / name).read_text("utf-8")
        top = text[: text.index("Log evidence")]
        assert all(part in top for part in ("not reliable", "R-hat is 1.300 for p", "The bridge fell."))
        assert "± 0.80 (!)" in text
    assert '<td class="flagged">1.300</td>' in (tmp_path / "doubtful.html").read_text("utf-8")


def test_a_figure_that_fails_costs_only_itself(monkeypatch, tmp_path):
    monkeypatch.setattr(report_figures, "likelihoods", lambda model, protocol: 1 / 0)
    with pytest.warns(RuntimeWarning, match="No figure: ZeroDivisionError"):
        text = words(coin_comparison().report(tmp_path / "r.html").read_text("utf-8"))
    assert "No figure: ZeroDivisionError" in text
    assert "SHA-256" in text


def test_a_figure_too_large_as_svg_becomes_png(monkeypatch):
    monkeypatch.setattr(report_figures, "_MAX_SVG_BYTES", 100)
    image = report_figures.embedded(lb.plot_comparison(coin_comparison()), "")
    assert base64.b64decode(image.source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_the_csv_keeps_full_precision(tmp_path):
    comparison = coin_comparison()
    table = pd.read_csv(comparison.report(tmp_path / "r.CSV"))
    models, [estimate] = table[table["parameter"].isna()], table.dropna(subset="parameter").itertuples()
    assert list(models["log_evidence"]) == pytest.approx([LOG_BIASED, LOG_FAIR], rel=1e-14)
    assert (estimate.model, estimate.parameter, estimate.ml) == ("biased", "p", pytest.approx(0.75))
    assert estimate.eti95_lb == pytest.approx(
        comparison.analyses["biased"].summary().loc["p", "eti95_lb"], rel=1e-14
    )


def test_the_loo_difference_has_the_paired_error():
    found = tables.loo_differences(coin_comparison()).loc["fair"]
    # Left out, a head has probability 15/21 and a tail 5/21 under the uniform prior.
    terms = np.log(0.5) - np.log(np.repeat([15 / 21, 5 / 21], [15, 5]))
    assert list(found) == pytest.approx([terms.sum(), np.sqrt(20) * terms.std(ddof=1)], abs=0.15)


def test_a_narrow_interval_shows_two_different_ends():
    row = {"mean": 1e4, "sd": 1e-3, "eti95_lb": 0.312341, "eti95_ub": 0.312349, "ess_bulk": 9.0, "r_hat": 1.0}
    [cells] = tables.estimates_sheet([pd.DataFrame([row], ["x"])]).rows
    assert cells[4] == "(0.312341, 0.312349)"


def test_awkward_names_stay_text_in_html(awkward_page):
    page = awkward_page.read_text("utf-8")
    assert "script" not in tags(page)
    assert all(f"branch_length[{name}]" in words(page) for name in AWKWARD)
    drawn = {text for figure in figure_texts(page) for text in figure}
    assert {*AWKWARD[:2], *(f"branch_length[{name}]" for name in AWKWARD[4:])} <= drawn


def test_awkward_names_stay_text_in_markdown(tmp_path):
    path = lb.write_report(awkward_comparison(), tmp_path / "r.md", title=AWKWARD[3], command=AWKWARD[0])
    rendered = MARKDOWN.render(path.read_text("utf-8"))
    assert tags(rendered) <= {
        "h1",
        "h2",
        "h3",
        "p",
        "strong",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    cells = {html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", rendered)}
    assert {*AWKWARD[:2], *(f"branch_length[{name}]" for name in AWKWARD)} <= cells


@given(st.text(st.sampled_from(list("ab1 \n\\`*_[]()<>&|#!~$:-+=.;^")), max_size=12))
@example("1. x")
@example("[a]: b")
@example("---")
def test_markdown_shows_any_text_as_it_is(text):
    rendered = MARKDOWN.render(markdown_text(text))
    assert tags(rendered) <= {"p"}
    assert words(rendered) == " ".join(text.split())


def test_awkward_names_stay_text_in_csv(tmp_path):
    with awkward_comparison().report(tmp_path / "r.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["model"] for row in rows} == {AWKWARD[0], "'=1+1"}
    assert {row["parameter"] for row in rows} == {"", *(f"branch_length[{name}]" for name in AWKWARD)}


def test_a_thousand_entries_are_one_figure_and_a_folded_table(tmp_path):
    model = branches([f"taxon {i}" for i in range(1000)])
    analysis = lb.analyse(model, draws=50, random_seed=1, progressbar=False)
    page = lb.write_report(analysis, tmp_path / "r.html").read_text("utf-8")
    [folded] = re.findall(r"<details><summary>Table of the 1,000 entries.*?</details>", page, re.S)
    assert folded.count("<tr>") == 1001
    assert page.count("<tr") - 1001 < 30
    assert max(map(len, figure_texts(page))) < 100
    assert len(page) < 1_000_000


def test_bad_paths_and_arguments_are_refused_and_nothing_is_lost(tmp_path):
    comparison, taken = coin_comparison(), tmp_path / "r.md"
    taken.write_text("mine")
    for arguments, message in [
        ((comparison, taken), "already exists"),
        ((comparison, tmp_path / "r.pdf"), r"End its name in \.html, \.md or \.csv"),
        ((comparison, tmp_path / "absent" / "r.md"), "no folder"),
        ((comparison.table, tmp_path / "s.md"), "Give the result of compare"),
    ]:
        with pytest.raises(lb.InputError, match=message):
            lb.write_report(*arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert comparison.report(taken, overwrite=True).read_text("utf-8").startswith("# Model comparison")


PROBE = """<iframe src="awkward.html" width="{width}" height="800" onload="
  const page = this.contentDocument;
  page.querySelectorAll('details').forEach(fold => fold.open = true);
  document.querySelector('pre').textContent = JSON.stringify({{
    heading: page.querySelector('h1').innerText,
    scripts: page.scripts.length,
    images: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    styled: this.contentWindow.getComputedStyle(page.querySelector('.conclusion')).borderLeftWidth,
  }})"></iframe><pre></pre>"""


def test_chromium_shows_the_page_from_a_file_on_a_narrow_screen(awkward_page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    probe = awkward_page.with_name("probe.html")
    probe.write_text(PROBE.format(width=420))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom)[1]))
    images = seen.pop("images")
    assert len(images) >= 5
    assert min(images) > 0
    assert seen == {"heading": AWKWARD[0], "scripts": 0, "overflow": 0, "styled": "4px"}


def test_a_model_whose_covariates_have_changed_is_not_simulated_from():
    with pm.Model() as model:
        exposure = pm.Data("exposure", np.linspace(1, 2, 30))
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * exposure, observed=np.arange(30) % 4)
    analysis = lb.analyse(model, draws=50, random_seed=0, progressbar=False)
    assert live_model(analysis) is model
    exposure.set_value(np.linspace(5, 9, 30))
    assert live_model(analysis) is None
