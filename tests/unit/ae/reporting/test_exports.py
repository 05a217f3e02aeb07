import csv
import json
import re
import shlex

import click
import pytest
from markdown_it import MarkdownIt
from support.logs import made_up, write_sweep

from ae.reporting.exports import FORMATS
from ae.reporting.report import make_report
from ae.results.run import read_run
from ae.tables.repeating import command
from runners.settings.flags import spec_flags
from runners.settings.spec import make_spec

NAMES = ["=1+1", "<b>x</b> & *y* | [z](u)", r"[\input{a}] $_%#^~ \\", "@a;=b", "-2"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    rows = {name: made_up(0.1 * number) for number, name in enumerate(NAMES, start=1)}
    write_sweep(folder, rows | {"rounded": made_up(wire="int8")}, dataset="=$\\bad{$")
    write_sweep(folder, {"rounded": made_up(wire="int8")}, "../own", created=2)
    make_report(folder).write(folder, list(FORMATS), max_plots=1)
    return folder


def test_csv_has_numbers_and_no_formula(out):
    rows = list(csv.DictReader((out / "AE1_results.csv").open()))
    assert [row["method"] for row in rows[:5]] == ["'=1+1", *NAMES[1:3], "'@a;=b", "'-2"]
    assert float(rows[1]["Speedup"]) == pytest.approx(0.5)
    assert [(row["approximate"], row["wire"]) for row in rows[4:]] == [
        ("False", ""),
        ("True", "int8"),
    ]
    assert next(csv.DictReader((out / "claims.csv").open()))["dataset"] == "'=$\\bad{$"


def test_json_has_the_names_as_they_are(out):
    rows = json.loads((out / "AE1_results.json").read_text())["rows"]
    assert [row["method"] for row in rows[:5]] == NAMES
    assert rows[0]["figures"]["Total Time (sec)"]["values"] == pytest.approx([100])


def test_markdown_renders_the_names_as_text(out):
    tokens = MarkdownIt().enable("table").parse((out / "AE1_results.md").read_text())
    parts = [child for token in tokens for child in token.children or []]
    assert {part.type for part in parts} == {"text"}
    assert set(NAMES) <= {part.content for part in parts}


def test_latex_has_only_our_commands(out):
    text = (out / "AE1_results.tex").read_text() + (out / "claims.tex").read_text()
    assert r"{[}\textbackslash{}input\{a\}{]} \$\_\%\#\textasciicircum{}" in text
    assert r"\textless{}b\textgreater{}x" in text
    assert not re.search(r"\\(input|bad)|(?<!\\)[%#_]", text)


def test_a_name_in_a_sweep_cannot_choose_where_files_go(out):
    assert "rounded (approx.)" in (out / "_own_results.tex").read_text()


@pytest.mark.parametrize(
    "settings",
    [{"method": "bulk-sampling", "fanout": (3, 2, 1)}, {"method": "eas", "no_eval": True}],
)
def test_the_command_of_a_run_gives_its_settings(tmp_path, settings):
    cluster = {"cluster": "sandbox", "link_bits_per_second": 2_500_000_000}
    record = made_up(environment=cluster, dataset="my 'graph'; $x", **settings)
    record.write(tmp_path / "result.json")
    words = shlex.split(command(read_run(tmp_path / "result.json")))
    assert words[-6:] == ["--servers", "2", "--workers", "2", "--link", "2500mbit"]
    parse = click.command()(spec_flags(lambda **values: make_spec(**values)))
    assert parse(words[2:-6], standalone_mode=False).model_dump() == record.spec


def test_a_long_latex_table_is_split_into_pages(tmp_path):
    write_sweep(tmp_path / "Logs", {f"row {n}": made_up() for n in range(70)}, experiment="own")
    make_report(tmp_path / "Logs").write(tmp_path, ["latex"], max_plots=0)
    floats = (tmp_path / "own_results.tex").read_text().split(r"\begin{table}")[1:]
    assert [len(re.findall(r"^row \d+ &", table, re.MULTILINE)) for table in floats] == [30, 30, 10]
    assert ["Unit:" in table for table in floats] == [False, False, True]
