"""Figures and tables for a paper, from a run and from a sweep."""

import subprocess

import pytest
from helpers import cli, settings, simulate
from matplotlib.image import imread
from monitored import require

import testbed
from testbed.studies.charts import chart_of
from testbed.studies.estimates import Estimate

NAMES = ["a_b 100% R&D", "[x] #1 {$~^\\<>"]
WORKLOAD = {"maps": 6, "model": {"map": "10s"}}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    vary = {"workload.maps": [4, 8, 16], "name": NAMES}
    rows = testbed.sweep(
        settings(4, workload=WORKLOAD), vary=vary, repeat=2, simulate=True, out=out
    )
    assert list(rows["workload.maps"]) == [4] * 4 + [8] * 4 + [16] * 4
    assert rows.groupby("workload.maps")["turnaround_seconds"].mean().is_monotonic_increasing
    return out


def test_a_document_with_a_sweeps_figure_and_table_compiles(sweep):
    require("pdflatex")
    assert cli("report", sweep, "--figures", "pdf", "--tables", "latex").returncode == 0
    folder = sweep / "report-figures"
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}"
        r"\pdfximage{turnaround_seconds.pdf}\pdfrefximage\pdflastximage\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, check=True, input=b"")
    table = (folder / "table.tex").read_text()
    assert table.count(r"a\_b 100\% R\&D & 2 & ") == 3 and "Turnaround, s" in table


def test_the_user_chooses_the_figure_and_the_axis(sweep):
    chosen = "--figure", "power.idle_energy_joules", "--x", "name"
    assert cli("report", sweep, "--figures", "svg", *chosen).returncode == 0
    drawing = (sweep / "report-figures" / "power.idle_energy_joules.svg").read_text()
    assert "Modelled idle energy, J" in drawing and "workload.maps=16" in drawing
    for wrong, words in ("--figure=peak_watts", "'power.peak_watts'"), ("--x=nmae", "'name'"):
        refused = cli("report", sweep, "--figures", "pdf", wrong)
        assert refused.returncode == 2 and f"Did you mean {words}" in refused.stderr


def test_quantities_lie_to_scale_and_series_have_marks_of_their_own():
    means = [
        ({"wait": wait, "policy": policy}, Estimate(1, 0.1, 5))
        for wait in ("4min", "60s", "2min")
        for policy in "abc"
    ]
    [axes] = chart_of(means, "turnaround_seconds", "wait", for_print=True).figure.axes
    assert [each.get_text() for each in axes.get_xticklabels()] == ["60s", "2min", "4min"]
    assert axes.get_xticks() == pytest.approx([0, 2 / 3, 2])
    assert len({bars.lines[0].get_marker() for bars in axes.containers}) == 3


def test_a_runs_figure_is_a_column_wide(tmp_path):
    folder = simulate(tmp_path, 4, workload=WORKLOAD).folder
    flags = "--figures=png", "--figure=total-power", "--tables=latex"
    assert cli("report", folder, *flags).returncode == 0
    table, picture = sorted((folder / "report-figures").iterdir())
    assert imread(picture).shape[1] == pytest.approx(3.33 * 300, abs=1)
    assert "Turnaround & " in table.read_text()
