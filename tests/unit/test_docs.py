"""The manual is short, and what it names exists."""

import re

import pytest
from support.shell import ROOT

from halograph.cli import cli
from scripts import reference

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_OUR_FLAGS = {
    *("--help", "--first-layer", "--quiet", "--no-deps", "--toy"),
    *("--nnodes", "--nproc-per-node", "--node-rank", "--master-addr", "--ntasks-per-node"),
}

every_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_is_short():
    assert len(MANUAL) <= 16
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 20_000


def test_the_reference_is_that_of_the_code():
    assert reference.PAGE.read_text() == reference.page(), "Run python -m scripts.reference."


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme, *pages = MANUAL
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_messages_and_comments_name_pages_that_exist():
    folders = ("halograph", "ae", "launcher", "runners", "examples", "benchmarks")
    source = "".join(path.read_text() for name in folders for path in (ROOT / name).rglob("*.py"))
    named = set(re.findall(r"docs/[a-z-]+\.md", source))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@every_page
def test_the_flags_and_source_files_that_a_page_names_exist(page):
    text = page.read_text()
    paths = re.findall(r"`((?:halograph|ae|launcher|runners|tests)/[\w/.]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    if page.name != "artifact.md":
        params = [param for command in cli.commands.values() for param in command.params]
        flags = {flag for param in params for flag in param.opts}
        assert set(re.findall(r"--[a-z][a-z-]+", text)) - flags - NOT_OUR_FLAGS == set()


@every_page
def test_no_page_names_a_commit_or_a_release(page):
    commit, release = r"\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{7,40}\b", r"\breleases?\b"
    assert re.findall(f"{commit}|{release}", page.read_text()) == []
