"""Categories, gaps, dates and lists become features, each column by itself."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.data import all_features, loader
from support.graphs import random_graph, write_arrays

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import as_dense
from runners.datasets.encoding import fit
from runners.datasets.encoding.apply import apply
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.datasets.sources import find_source
from runners.datasets.tables.cells import text_blocks
from runners.formats.encoding import encoding_of
from runners.settings.spec import make_spec

ROWS = np.arange(30)
IS_TRAIN = ROWS < 20
DAYS = [date(2020 + row % 3, 1 + row % 12, 1 + 5 * row % 28) for row in ROWS.tolist()]
TAGS = [["a"], ["a", "b c"], ["b c", "d", "a"], [], ["d"]] * 6
MIXED = {
    "age": np.where(ROWS % 10 == 3, np.nan, 20.0 + ROWS),
    "member": ROWS % 3 == 0,
    "city": ["Oslo", "Rome", "Lima"] * 10,
    "joined": DAYS,
    "tags": ["|".join(tags) for tags in TAGS],
    "bio": [f"Likes {row}, and more {row}" if row % 2 else f"Page {row}" for row in ROWS],
    "account_id": 1000 + ROWS,
}


def write(path, columns, without=(), suffix="csv", **dialect):
    roles = {"id": ROWS, "label": ROWS % 2, "split": ["train"] * 20 + ["val", "test"] * 5}
    nodes = pd.DataFrame(roles | columns).drop(columns=list(without))
    path.mkdir(exist_ok=True)
    getattr(nodes, f"to_{suffix}")(path / f"nodes.{suffix}", index=False, **dialect)
    (path / "edges.csv").write_text(
        "source,target\n" + "".join(f"{a},{a + 1}\n" for a in ROWS[:-1])
    )
    return path


def frame(dataset):
    return pd.DataFrame(all_features(dataset), columns=dataset.feature_names())


@pytest.fixture
def read(tmp_path):
    def read(columns, without=(), **chosen):
        return loader(tmp_path)(write(tmp_path / "g", columns, without), **chosen)

    return read


@pytest.fixture
def for_model(tmp_path):
    """Prepare a table, or the dataset at a path, for the run whose record has `summary`."""

    def for_model(summary, columns, without=()):
        path = write(tmp_path / "new", columns, without) if isinstance(columns, dict) else columns
        spec, cache = make_spec(dataset=str(path), method="full-batch"), Cache(tmp_path / "cache")
        encoding = encoding_of(json.loads(json.dumps(summary)), "result.json")
        return Dataset(prepare(spec, [1], cache, False, encoding), cache)

    return for_model


def standard(values):
    return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))


def test_a_mixed_table_needs_no_flag_and_the_summary_says_how_it_was_read(read, capsys):
    days = np.array([(day - date(1970, 1, 1)).days for day in DAYS], float)
    expected = {
        "age": standard(MIXED["age"]),
        "age (gap)": np.isnan(MIXED["age"]),
        "member": MIXED["member"],
        **{f"city={c}": [city == c for city in MIXED["city"]] for c in ("Lima", "Oslo", "Rome")},
        "joined": standard(days),
        **{
            f"joined ({cycle}, {wave})": getattr(np, wave)(2 * np.pi * days / length)
            for cycle, length in (("year", 365.2425), ("week", 7))
            for wave in ("sin", "cos")
        },
        **{f"tags={tag}": [tag in tags for tags in TAGS] for tag in ("a", "b c", "d")},
    }
    for _ in ("read", "cached"):
        dataset = read(MIXED)
        assert dataset.feature_names() == list(expected) and not dataset.warnings
        np.testing.assert_allclose(frame(dataset).T, list(expected.values()), atol=1e-6)
        told = capsys.readouterr().out
        for words in ("mean: 'age' (3)", "'city' (3)", "week: 'joined'", "'tags' (3)"):
            assert words in told
        assert "free text or ids: 'bio'" in told and "other ids: 'account_id'" in told
    assert "Converting" not in told


def test_only_training_vertices_shape_an_inductive_encoding(read):
    others = {"age": 1e6, "member": 7, "city": "Bern", "joined": date(1900, 1, 1), "tags": "e|f"}
    changed = {name: [*MIXED[name][:20], *[value] * 10] for name, value in others.items()}
    changed["member"] = np.array(changed["member"], int)
    changed["bio"] = [*MIXED["bio"][:20], *"x" * 10]
    before, after = read(MIXED, inductive=True), read(MIXED | changed, inductive=True)
    assert before.summary()["encoding"]["columns"] == after.summary()["encoding"]["columns"]
    assert frame(before)[:20].equals(frame(after)[:20])


def test_a_column_that_only_other_vertices_fill_reaches_the_training_vertices(read):
    columns = {"n": np.where(IS_TRAIN, np.nan, ROWS), "kind": ["paper"] * 20 + ["author"] * 10}
    assert read(columns).feature_names() == ["n", "n (gap)", "kind=author", "kind=paper"]


def test_each_seed_s_inductive_split_has_its_own_encoding(read):
    for seed in (0, 1, 0):
        dataset = read({"n": ROWS**2}, without=["split"], seed=seed, inductive=True)
        trained = frame(dataset).n[dataset.split == 1]
        assert (trained.mean(), trained.std(ddof=0)) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(
    "spelled",
    [
        {"age": ["NA" if np.isnan(age) else age for age in MIXED["age"]]},
        {"age": ["\\N" if np.isnan(age) else age for age in MIXED["age"]]},
        *(
            {"joined": [f"{day:{format_}}" for day in DAYS]}
            for format_ in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y-%m-%dT01:00+01:00")
        ),
        {"joined": [f"{day:{'%d-%b-%Y' if day.day % 2 else '%Y/%m/%d'}}" for day in DAYS]},
        *({"tags": list(map(show, TAGS))} for show in (str, json.dumps, "; ".join, ", ".join)),
    ],
)
def test_other_spellings_give_the_same_features(read, spelled):
    assert frame(read(MIXED | spelled)).equals(frame(read(MIXED)))


def test_parquet_semicolons_and_small_blocks_give_the_same_features(read, tmp_path, monkeypatch):
    vectors = [None if row == 4 else [row / 4, 1.5] for row in ROWS.tolist()]
    more = {"v": vectors, "late": np.where(ROWS < 15, np.nan, ROWS / 8)}
    expected, load = frame(read(MIXED | more)), loader(tmp_path)
    assert list(expected)[-5:] == ["v[0]", "v[0] (gap)", "v[1]", "late", "late (gap)"]
    typed = {"tags": TAGS, "joined": pd.to_datetime(DAYS), "city": pd.Categorical(MIXED["city"])}
    parquet = write(tmp_path / "p", MIXED | more | typed, suffix="parquet")
    assert frame(load(parquet)).equals(expected)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr("runners.datasets.tables.cells.delimited._LINES_SEARCHED", 2)
    assert frame(load(write(tmp_path / "s", MIXED | more, sep=";", decimal=","))).equals(expected)


def test_flags_choose_categories_and_scaling(read):
    columns = {"zip": np.where(ROWS == 7, np.nan, 100 + ROWS % 2), "n": 5 * ROWS}
    features = frame(read(columns, category_columns="zip", scale="none"))
    assert list(features) == ["zip (gap)", "zip=100", "zip=101", "n"]
    assert features.n.tolist() == columns["n"].tolist()
    with pytest.raises(UserError, match="--category-columns names no feature, only 'label'"):
        read(columns, category_columns="label")


def test_numbers_are_standardised_but_flags_are_not(read):
    features = frame(read({"n": 5 * ROWS, "flag": ROWS % 3 == 0, "same": 0.1}))
    expected = [standard(5 * ROWS), ROWS % 3 == 0, 0 * ROWS]
    np.testing.assert_allclose(features.T, expected, atol=1e-6)


def test_a_column_s_features_depend_on_no_other_column(read):
    numbers = {"a": 5.0 * ROWS, "b": ROWS**2}
    before = frame(read(numbers))
    for others in ({"a": [None, *numbers["a"][1:]]}, {"city": MIXED["city"]}):
        assert frame(read(numbers | others)).b.equals(before.b)
    left_out = {"bio": MIXED["bio"], "kind": "person", "note": None}
    assert frame(read(numbers | left_out)).equals(before)
    assert all_features(read(left_out)).tolist() == all_features(read({})).tolist()


def test_a_table_of_mostly_zeros_stays_sparse(read):
    dataset = read({f"word {place}": place == ROWS for place in range(20)})
    assert dataset.features.is_sparse and (all_features(dataset) == np.eye(30, 20)).all()


def test_an_id_is_no_feature_unless_it_is_named(read):
    columns = {"n": 2 * ROWS, "store_id": ROWS % 5, "userId:long": ROWS + 7}
    for chosen in (None, "*"):
        assert read(columns, ["split"], feature_columns=chosen).feature_names() == ["n"]
    for chosen in ("n,store_id", "4-5", "n*,store_id"):
        assert read(columns, feature_columns=chosen).feature_names() == ["n", "store_id"]


def test_digits_that_the_header_calls_text_are_categories(read):
    names = read({"zip:string": ["10115", "80331", "10115"] * 9 + ["W1"] * 3}).feature_names()
    assert names == ["zip:string=10115", "zip:string=80331", "zip:string=W1"]


def test_rare_categories_share_a_feature(read, monkeypatch):
    monkeypatch.setattr(fit, "MAX_CATEGORIES", 2)
    features = frame(read({"c": [*"a" * 9, *"b" * 7, *"ccd", "", *"e" * 10]}, inductive=True))
    assert features.sum().to_dict() == {"c=a": 9, "c=b": 7, "c (other)": 14}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(29), "12 kg"], "line 31: '12 kg' in the column 'c' is not a number.*--category"),
        ([f"{row},000,000" for row in ROWS + 1], "line 2: .* has thousands separators"),
        ([*DAYS[:29], "2021-02-30"], "line 31: '2021-02-30' in the column 'c' is not a date"),
        (["01/01/2024", "01/02/2024"] * 15, "line 3: '01/02/2024' .* the day or the month"),
        (["[1, 2]"] * 29 + ["[1, 1e99]"], "line 31: a number in the column 'c' is too large"),
    ],
)
def test_a_mistake_does_not_turn_a_column_into_categories(read, cells, message):
    with pytest.raises(UserError, match=message):
        read({"c": cells})


@pytest.mark.parametrize(
    "cells",
    [
        [f"${row + 1},200" for row in ROWS],
        ["$950", "$1,200", "$80"] * 10,
        [f"{row}%" for row in ROWS],
        [f"{row} or more" if row % 4 == 0 else row for row in ROWS],
    ],
)
def test_numbers_with_units_or_remarks_do_not_become_categories(read, cells):
    with pytest.raises(UserError, match=r"'c' looks like numbers.*--category-columns"):
        read({"c": cells})
    assert len(read({"c": cells}, category_columns="c").feature_names()) == len(set(cells))


def test_a_few_levels_are_categories(read):
    dataset = read({"c": ["1", "2", "3+"] * 10})
    assert (dataset.feature_names(), dataset.warnings) == (["c=1", "c=2", "c=3+"], [])


def test_a_resumed_run_keeps_its_encoding_and_its_labels(read, tmp_path):
    columns = {"n": 5 * ROWS, "store_id": ROWS % 2, "label": ["?", "a"] * 15}
    stored = encoding_of({"feature_names": ["n", "store_id"]}, "result.json")
    spec = make_spec(dataset=str(write(tmp_path / "g", columns)), method="full-batch")
    cache = Cache(tmp_path / "cache")
    dataset = Dataset(prepare(spec, [1], cache, True, stored), cache)
    assert all_features(dataset).T.tolist() == [list(5 * ROWS), list(ROWS % 2)]


def test_a_prediction_s_table_gets_the_encoding_of_the_run(read, for_model, tmp_path, capsys):
    columns = MIXED | {"n": 2.0 * ROWS, "category": ["7", "x", "y"] * 10}
    trained = read(columns)
    summary, expected = trained.summary(), frame(trained)
    assert for_model(summary, tmp_path / "g").summary() == summary
    new = {name.upper(): cells for name, cells in reversed(columns.items()) if name != "bio"}
    new |= {"CITY": ["Bern", *MIXED["city"][1:]], "N": [None, *2 * ROWS[1:]], "CATEGORY": 7}
    new |= {"extra": ["01/02/2024"] * 30}
    expected.loc[0, ["city=Oslo", "n"]] = 0
    expected[["category=7", "category=x", "category=y"]] = np.float32([1, 0, 0])
    assert frame(for_model(summary, new, without=["label", "split"])).equals(expected)
    assert "unseen in training: 'city' (1)" in capsys.readouterr().out
    assert "knows in 'city'" in for_model(summary, columns | {"city": "Bern"}).warnings[0]
    with pytest.raises(UserError, match="'OSLO' where the model knows 'Oslo'"):
        for_model(summary, columns | {"city": "OSLO"})
    with pytest.raises(UserError, match="lacks 1 of the model's feature columns, such as 'city'"):
        for_model(summary, columns, without=["city"])
    with pytest.raises(UserError, match=r"line 2: 'old' in the column 'n' .* empty the cell\.$"):
        for_model(summary, columns | {"n": "old"})
    with pytest.raises(UserError, match="is no table"):
        for_model(summary, write_arrays(tmp_path / "g.npz", random_graph(20)))


def test_a_prediction_reads_dates_in_the_run_s_order(read, for_model):
    for format_ in ("%d/%m/%Y", "%m/%d/%Y"):
        trained = read({"day": [f"{day:{format_}}" for day in DAYS]})
        new = for_model(trained.summary(), {"day": f"{DAYS[1]:{format_}}"})
        assert all_features(new)[0].tolist() == all_features(trained)[1].tolist()


def test_a_model_of_plain_numbers_takes_a_gap(read, for_model):
    summary = read({"a": 3 * ROWS, "b": 2 * ROWS}, scale="none").summary()
    new = {"city": MIXED["city"], "b": [None, *[4] * 29], "a": ROWS}
    assert frame(for_model(summary, new)).iloc[0].to_dict() == {"a": 0, "b": 29}
    del summary["encoding"]  # As in the records of the first release.
    older = for_model(summary, new)
    assert frame(older).b[0] == 4 and "stored no means" in older.warnings[0]
    with pytest.raises(UserError, match="was not trained on a table's columns"):
        for_model({}, new)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "Upgrade Halograph"),
        ({"columns": [{}]}, "damaged: encoding.columns"),
    ],
)
def test_a_stored_encoding_is_checked(change, message):
    with pytest.raises(UserError, match=message):
        encoding_of({"encoding": {"format_version": 1, "columns": []} | change}, "result.json")


CELLS = ["", "NA", "1", "2.5", "x", "x|y", "[]", "[1, 2]", "[1,]", "['x']", "2020-01-31", "3/4/21"]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(*[st.lists(st.sampled_from(CELLS), min_size=1, max_size=3)] * 2)
def test_any_column_gives_the_model_s_features_or_a_message(tmp_path, old, new):
    def parsed(cells, encoding=None):
        path = write(tmp_path / "g", {"c": (cells * 30)[:30], "more": MIXED["city"]})
        return find_source(str(path), path, Chosen(encoding=encoding)).read()

    try:
        encoding, _ = fit.fit((raw := parsed(old)).parsed, IS_TRAIN, None, "table")
        trained = apply(encoding, raw, "g")[0]
    except UserError as error:
        assert ", line " in str(error)
        return
    same = apply(encoding, parsed(old, encoding), "g")[0]
    assert as_dense(same.features).tolist() == as_dense(trained.features).tolist()
    try:
        other = apply(encoding, parsed(new, encoding), "g")[0]
    except UserError as error:
        assert "Cannot read" not in str(error)  # That would be an exception that nobody expected.
    else:
        assert other.feature_names.strings() == trained.feature_names.strings()
        assert np.isfinite(as_dense(other.features)).all()
