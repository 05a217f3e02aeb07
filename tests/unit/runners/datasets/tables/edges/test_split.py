"""The columns that say which edges are held out, or that some rows are no edges."""

import numpy as np
import pytest
from support.edge_tables import as_text, random_pairs

from runners.base.errors import UserError
from runners.datasets.tables.cells import text_blocks

PAIRS = random_pairs()
ROLES = [1 + row % 3 for row in range(120)]
WORDS = [("train", "val", "test")[role - 1] for role in ROLES]
SECONDS = [1_600_000_000 + 7 * row % 120 for row in range(120)]


def with_column(name, values):
    rows = [(*pair, value) for pair, value in zip(PAIRS, values, strict=False)]
    return as_text(rows, name and f"source,target,{name}")


@pytest.mark.parametrize("name", ["split", "set", "Subset", "partition"])
def test_a_split_has_the_names_that_it_has_among_the_nodes(read, name):
    assert read(with_column(name, WORDS)).edge_roles.tolist() == ROLES
    assert read(with_column(name, WORDS), edge_split="none").edge_roles is None


def test_masks_are_a_split(read):
    masks = [",".join(str(role == wanted) for wanted in (1, 2, 3)) for role in ROLES]
    assert read(with_column("train_mask,val_mask,test_mask", masks)).edge_roles.tolist() == ROLES


@pytest.mark.parametrize(
    ("name", "values", "message", "flags"),
    [
        ("phase", WORDS, "--edge-split-column 'phase'", {"edge_split": "none"}),
        (None, WORDS, "--edge-split-column 3", {"edge_split": "none"}),
        ("fold", ROLES, "which edges are held out", {"edge_split": "none"}),
        ("set", ROLES, "is no split.* --edge-split-column none", {"edge_split": "none"}),
        ("at", SECONDS, "--time-column 'at'", {"time": "none"}),
        ("at", ["06.2022", "11.2021"] * 60, "may hold times", {"time": "none"}),
        ("seen", ["Jan 5, 2024".join('""')] * 120, "may hold times", {"time": "none"}),
        ("time", ROLES, "may hold times", {"time": "none"}),
        (None, [1990 + role for role in ROLES], "years .* --time-column 3", {"weight": "3"}),
        (None, ["{'year': 3}"] * 120, "attribute 'year'", {"time": "none"}),
        (
            "y",
            [0, 1] * 60,
            "may say which rows are edges.* --weight-column 'y'",
            {"weight": "none"},
        ),
        ("Label", [-1, 1] * 60, "with '-1' are none, delete them", {"weight": "none"}),
        ("binds", ["True", "False"] * 60, "which rows are edges", {"weight": "none"}),
    ],
)
def test_a_column_that_bears_on_the_task_is_not_ignored(read, name, values, message, flags):
    with pytest.raises(UserError, match=message):
        read(with_column(name, values))
    raw = read(with_column(name, values), **flags)
    assert (len(raw.sources), raw.edge_roles, raw.edge_times) == (120, None, None)


def test_listed_non_edges_are_found_at_the_end_of_a_long_file(read, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 64)
    text = with_column("y", [1] * 110 + [0] * 10)
    with pytest.raises(UserError, match="which rows are edges"):
        read(text, task=None)
    assert read(text, weight="y").weights.sum() == 110


@pytest.mark.parametrize(("name", "values"), [("rating", ROLES), ("kind", ["a", "b"] * 60)])
def test_other_columns_need_no_flag(read, name, values):
    assert f"not used '{name}'" in read(with_column(name, values)).notes[0]


@pytest.mark.parametrize("name", ["timestamp", "time", "Created At"])
def test_times_split_the_edges_unless_they_are_turned_off(read, name):
    assert read(with_column(name, SECONDS)).edge_times.tolist() == SECONDS
    assert read(with_column(name, SECONDS), time="none").edge_times is None
    assert read(with_column(name, SECONDS), task=None).edge_times is None


@pytest.mark.parametrize(
    "rising",
    [
        ["11.2021", "06.2022", "1.2023"],
        ["12/2021", "06/2022"],
        ["01/02/2023", "02/01/2023", "12/25/2023"],
        ["02/01/2023", "01/02/2023", "25/12/2023"],
        ["2024-01-31 02:00 AM", "2024-01-31 11:00 AM", "2024-01-31 01:00 PM"],
        ["1/31/2024 12:10 AM", "1/31/2024 2:00 AM", "1/31/2024 1:00 PM"],
        ["2024-01-31 02:00:00 UTC", "2024-01-31 02:00:00.5 UTC", "2024-01-31 03:00:00 UTC"],
        ["2024-01-31T02:00:00.001Z", "2024-01-31T02:00:00.002Z", "2024-01-31T01:30:00-01:00"],
        ["31.01.2024 02:00:00.001", "31.01.2024 02:00:00.002"],
    ],
    ids=lambda rising: rising[-1],
)
def test_times_keep_their_order(read, monkeypatch, rising):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1)
    assert (np.diff(read(with_column("at", rising), time="at").edge_times) > 0).all()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2023", "02/01/2023"], "could start with the day or with the month"),
        (["25/12/2023", "12/25/2023"], "line 3: '12/25/2023' in the column 'at' is no time"),
        (["31012024", "01022024"], "seem to end in the year"),
    ],
)
def test_times_whose_order_is_unclear_are_refused(read, times, message):
    with pytest.raises(UserError, match=message):
        read(with_column("at", times), time="at")


def test_a_stored_run_keeps_its_vertices_and_its_random_split(read):
    rows = [
        (a, f"{b}.0", word, time, 0)
        for (a, b), word, time in zip(PAIRS, WORDS, SECONDS, strict=True)
    ]
    raw = read(as_text(rows, "source,target,set,timestamp,y"), is_stored_run=True)
    assert (raw.edge_roles, raw.edge_times) == (None, None)
    assert {"7", "7.0"} <= set(raw.ids.strings())
