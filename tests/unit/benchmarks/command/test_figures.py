import math

import click
import pytest

from benchmarks.command import figures
from benchmarks.section import add_ratio


def dashed(text):
    return text.replace("~", "\N{EN DASH}")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([4.4, 3.9, 4.12], "4.12 (3.90~4.40)"),
        ([0.81801, 0.81802, 0.81803], "0.818"),
        ([5405.2, 999.7, 99.97], "1,000 (100~5,405)"),
        ([12, 10, 10], "10 (10~12)"),
        ([-0.5, 0.0, 0.25], "0 (-0.500 to 0.250)"),
        ([16.4, math.inf, 17.0], "17.0 (16.4~never)"),
        (["flx", "min-cover", "flx"], "flx; min-cover"),
    ],
)
def test_a_cell_has_the_median_and_the_range(values, shown):
    assert figures.spread(values) == dashed(shown)


def test_ratios_are_taken_within_a_trial():
    """The medians' ratio would be 20 / 5."""
    trials = [
        add_ratio({"base": {"s": base}, "ours": {"s": ours}}, "Speedup", "s", "base")
        for base, ours in [(10, 5), (20, 4), (30, 10)]
    ]
    assert figures.table("Method", trials).splitlines() == [
        "| Method | s | Speedup |",
        "|---|---|---|",
        dashed("| base | 20 (10~30) | 1.00 |"),
        dashed("| ours | 5 (4~10) | 3.00 (2.00~5.00) |"),
    ]


def test_a_cell_may_be_empty_but_only_in_every_trial():
    rows = {"a": {"x": 1}, "b": {"y": 2}}
    assert figures.table("", [rows, rows]).endswith("| a | 1 |  |\n| b |  | 2 |")
    with pytest.raises(click.ClickException, match="differ in their cells"):
        figures.table("", [rows, rows | {"a": {"x": 1, "y": 3}}])


def test_only_the_text_between_markers_is_replaced():
    page = "A\n<!-- figures: a -->\nold\n<!-- end -->\nB\n<!-- figures: b-c -->\n<!-- end -->\n"
    blocks = {"a": r"\1", "b-c": "new"}
    filled = figures.fill(page, blocks)
    assert filled == page.replace("old\n", "\n\\1\n\n").replace("c -->\n", "c -->\n\nnew\n\n")
    assert figures.fill(filled, blocks) == filled


@pytest.mark.parametrize(
    "page",
    [
        "<!-- figures: a -->\n<!-- end -->",
        "<!-- figures: a -->\nProse\n<!-- figures: b -->\n<!-- end -->",
        "<!-- figures: a -->\n<!-- end -->\n" + 2 * "<!-- figures: b -->\n<!-- end -->\n",
    ],
    ids=["missing", "not ended", "twice"],
)
def test_a_page_with_wrong_markers_is_refused(page):
    with pytest.raises(click.ClickException, match="markers"):
        figures.fill(page, {"a": "", "b": ""})
