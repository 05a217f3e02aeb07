from dataclasses import replace

import click
import pytest

from benchmarks.__main__ import obtain
from benchmarks.command import figures, headline, pages
from benchmarks.command.catalog import check_needs, load_sections
from benchmarks.command.kept import KeptTrials
from benchmarks.common import ROOT, run
from benchmarks.section import Section, Trial

SECTIONS = {
    name: Section(lambda trial, name=name: {name: {"row": {"x": trial.number}}}, {name: "Row"})
    for name in ("links", "other")
}


def commit(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    run(["git", "add", *files], root)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(["git", *author, "commit", "--no-gpg-sign", "-m", "Change"], root)


def marked(*names):
    return "".join(f"<!-- figures: {name} -->\n<!-- end -->\n" for name in names)


def measure(kept, names=SECTIONS, numbers=range(3)):
    for name in names:
        for number in numbers:
            obtain(name, SECTIONS[name], Trial(number, kept.root), kept)


def refuses(kept, missing):
    with pytest.raises(click.ClickException, match=f"missing in: {missing}\\."):
        pages.write_pages(SECTIONS, kept)
    assert (kept.root / pages.MEASUREMENTS).read_text() == marked("set-up", *SECTIONS)


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(headline, "bullets", lambda trials: "- A figure")
    monkeypatch.setattr(headline, "plot_links", lambda trials, path: None)
    run(["git", "init"], tmp_path)
    docs = {pages.MEASUREMENTS: marked("set-up", *SECTIONS), pages.README: marked("headline")}
    commit(tmp_path, {"runners/code.py": "", "benchmarks/sections/other.py": "", **docs})
    return KeptTrials(tmp_path, {"Processor": "A"})


def test_the_pages_are_written_from_kept_trials_after_a_commit_of_docs(kept):
    measure(kept)
    commit(kept.root, {"docs/tutorial.md": "New"})
    pages.write_pages(SECTIONS, kept)
    page = (kept.root / pages.MEASUREMENTS).read_text()
    assert page.count("| row | 1 (0\N{EN DASH}2) |") == 2 and "Processor: A" in page
    assert "- A figure" in (kept.root / pages.README).read_text()


def test_no_page_is_written_while_a_trial_is_missing(kept):
    measure(kept, ["links"])
    measure(kept, ["other"], [0, 2])
    refuses(kept, "other")


def test_trials_of_another_machine_or_other_code_do_not_count(kept):
    measure(kept)
    refuses(replace(kept, machine={"Processor": "B"}), "links, other")
    commit(kept.root, {"benchmarks/sections/other.py": "changed"})
    refuses(kept, "other")
    measure(kept)
    (kept.root / "runners/code.py").write_text("changed")
    refuses(kept, "links, other")
    commit(kept.root, {"runners/code.py": "changed"})
    refuses(kept, "links, other")


def test_only_a_whole_trial_of_unchanged_code_is_kept(kept, capsys):
    def edit(trial):
        commit(kept.root, {"runners/code.py": "changed meanwhile"})
        return {}

    trial, section = Trial(0, kept.root), SECTIONS["other"]
    assert obtain("other", replace(section, measure=lambda trial: 1 / 0), trial, kept) is None
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert obtain("other", section, replace(trial, is_toy=True), kept)
    assert obtain("other", replace(section, measure=edit), trial, kept)
    assert list(kept.root.rglob("*.json")) == []
    first = obtain("other", section, trial, kept)
    assert obtain("other", replace(section, measure=None), trial, kept) == first


def test_all_that_is_missing_is_named_before_measuring(tmp_path):
    section = replace(SECTIONS["other"], graphs=("cora",), packages=("no_such_peer",))
    with pytest.raises(click.ClickException, match=r"folders cora.*\nno_such_peer.*pip install"):
        check_needs({"other": section}, tmp_path)


def test_the_docs_have_a_marker_for_each_table_and_no_other():
    tables = [name for section in load_sections().values() for name in section.tables]
    assert figures.markers((ROOT / pages.MEASUREMENTS).read_text()) == ["set-up", *tables]
    assert figures.markers((ROOT / pages.README).read_text()) == ["headline"]
