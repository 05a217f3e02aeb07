"""Labels are read as they were meant, or the run stops and names the flag."""

import numpy as np
import pytest
from support.data import loader
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError

ROWS = range(60)
TOY = random_graph(60)


@pytest.fixture
def read(tmp_path):
    def read(labels, header="label", **chosen):
        path = tmp_path / "g"
        path.mkdir(exist_ok=True)
        rows = (f"n{row},{label},{row % 7}\n" for row, label in enumerate(labels))
        (path / "nodes.csv").write_text(f"id,{header},a\n" + "".join(rows))
        ring = "".join(f"n{row},n{(row + 1) % 60}\n" for row in ROWS)
        (path / "edges.csv").write_text("source,target\n" + ring)
        return loader(tmp_path)(path, **chosen)

    return read


def classes(dataset):
    return dataset.summary()["class_names"]


@pytest.mark.parametrize(
    ("cell", "flag"),
    [("unknown", "unknown"), ("-1", -1), ("-1.0", "-1"), ("-999.00", "-999"), ("255", "255")],
)
def test_a_placeholder_stops_the_run_until_it_is_named(read, cell, flag):
    labels = [cell, cell, "0", "1", "2"] * 12
    with pytest.raises(UserError, match=f"24 vertices .* --unlabelled='{cell}'"):
        read(labels)
    named = read(labels, unlabelled=flag)
    assert (classes(named), named.warnings) == (["0", "1", "2"], [])
    assert named.labels[:5].tolist() == [-1, -1, 0, 1, 2] and not named.split[:2].any()
    assert cell in classes(read(labels, unlabelled=""))
    assert len(read(labels, for_training=False).labels) == 60


def test_one_placeholder_may_be_unknown_and_another_a_class(read):
    labels = ["?", "none", "mild", "severe"] * 15
    with pytest.raises(UserError, match=r"--unlabelled='\?,none'; .* --unlabelled='\?,'"):
        read(labels, unlabelled="?")
    assert classes(read(labels, unlabelled="?,")) == ["mild", "none", "severe"]


def test_a_slip_in_the_flag_does_not_leave_its_placeholder_a_class(read):
    labels = ["?", "Pending", "a", "b"] * 15
    with pytest.raises(UserError, match=r"no label is 'pending'.* 'Pending'"):
        read(labels, unlabelled="?,pending")
    with pytest.raises(UserError, match="no label is 'open'"):
        read(labels, unlabelled="open")
    assert classes(read(labels, unlabelled="?,Pending,-1")) == ["a", "b"]


def test_placeholders_in_several_label_columns(read):
    dataset = read(["-1,-1", "0,1", "1,1"] * 20, "t1,t2", label_column="t?", unlabelled="-1")
    assert dataset.labels[:3].tolist() == [[-1, -1], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "+1"],
        ["-2", "-1", "0", "1", "2"],
        ["0.5", "1.5", "2.5"],
        ["1.0", "2.0"],
        ["100", "500", "999"],
        ["Books|Art", "Books|Law", "Films|Art"],
        list(map(str, range(30))),
    ],
)
def test_ordinary_classes_need_no_flag(read, labels):
    dataset = read(labels * (60 // len(labels)))
    assert (classes(dataset), dataset.warnings) == (labels, [])


def test_spellings_of_a_whole_number_are_one_class(read):
    dataset = read(["0.0", "1", "0", "1.0", "2.00", "+2"] * 10)
    assert classes(dataset) == ["0", "1", "+2"]
    assert dataset.labels[:6].tolist() == [0, 1, 0, 1, 2, 2]


@pytest.mark.parametrize(
    "labels",
    [["spam", "Spam", "ham"], ["1.1", "1.10", "2"], ["07", "7", "8"], ["é", "e\u0301", "x"]],
)
def test_other_labels_that_look_alike_stop_the_run(read, labels):
    with pytest.raises(UserError, match=r"spellings of one class.*--unlabelled=''"):
        read(labels * 20)
    assert sorted(classes(read(labels * 20, unlabelled=""))) == sorted(labels)


@pytest.mark.parametrize(
    ("header", "cells"),
    [(":LABEL", ["A;B", "A;C", "C;A", ""]), ("label", ["A|B", "A|C", "A|C", ""])],
)
def test_a_cell_with_several_classes_is_multi_label(read, header, cells):
    alone = ["A", "B", "C", "A"] if header == "label" else cells
    dataset = read(cells * 14 + alone, header)
    assert classes(dataset) == ["A", "B", "C"]
    assert dataset.labels[:4].tolist() == [[1, 1, 0], [1, 0, 1], [1, 0, 1], [-1, -1, -1]]


@pytest.mark.parametrize("chosen", [{}, {"label_column": "label"}])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{row}.25" for row in ROWS], "looks like a quantity"),
        ([f"{row % 30}.5" for row in ROWS], "looks like a quantity.*--unlabelled=''"),
        ([100 * min(row, 40) for row in ROWS], "looks like a quantity"),
        (["NA"] * 40 + [f"{row}.25" for row in range(20)], "looks like a quantity"),
        ([f"Page {row}" for row in ROWS], "looks like a name.*--label-column"),
        (["x"] * 60, "of one class"),
        (["x", ""] * 30, "of one class"),
    ],
)
def test_labels_that_are_no_classes_stop_the_run(read, labels, message, chosen):
    with pytest.raises(UserError, match=message):
        read(labels, **chosen)
    assert len(read(labels, for_training=False).labels) == 60


def test_many_rare_classes_get_a_warning(read):
    (warning,) = read([f"c{min(row, 40)}" for row in ROWS]).warnings
    assert "a class of their own" in warning


def test_one_class_in_training_stops_the_run(tmp_path):
    labels = np.where(TOY.split == 1, 0, TOY.labels)
    with pytest.raises(UserError, match="of one class"):
        loader(tmp_path)(write_arrays(tmp_path / "g.npz", TOY, y=labels))


@pytest.mark.parametrize(
    ("values", "placeholder"),
    [
        ([-999, *range(59)], -999),
        ([-999, *range(-20, 39)], -999),
        ([-1, -1, *range(58)], -1),
        ([9999, 9999, *range(58)], 9999),
    ],
)
def test_a_placeholder_for_a_target_stops_the_run(read, tmp_path, values, placeholder):
    def arrays(_, **chosen):
        path = write_arrays(tmp_path / "g.npz", TOY, y=np.array(values, float))
        return loader(tmp_path)(path, **chosen)

    for source in (read, arrays):
        with pytest.raises(UserError, match=f"--unlabelled='{placeholder}'"):
            source(values, task="regression")
        named = source(values, task="regression", unlabelled=str(placeholder))
        assert np.isnan(named.labels[:, 0]).tolist() == [v == placeholder for v in values]
        assert not named.split[0]
        assert source(values, task="regression", unlabelled="").labels[0, 0] == placeholder


@pytest.mark.parametrize("values", [range(-30, 30), range(50, 110), [-1, 1] * 30, range(-1, 59)])
def test_ordinary_targets_need_no_flag(read, values):
    assert read(values, task="regression").labels[:, 0].tolist() == list(values)


def test_the_advice_for_missing_labels_leaves_out_flags_that_were_given(read):
    with pytest.raises(UserError, match="Name the labels' column with --label-column"):
        read(["x"] * 60, "kind")
    with pytest.raises(UserError, match=r"Fill in the targets' column, which has only gaps\.$"):
        read([""] * 60, "price", label_column="price", task="regression")


def test_the_label_of_gephi_is_no_feature(read):
    rows = [f"Page {row},,{row % 3}" for row in ROWS]
    dataset = read(rows, "Label,timeset,modularity_class", label_column="modularity_class")
    assert (len(classes(dataset)), dataset.feature_names(), dataset.warnings) == (3, ["a"], [])
