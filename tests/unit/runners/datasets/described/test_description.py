import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shop import SHOP, write_shop

from runners.base.errors import UserError
from runners.datasets.described.description import COLUMN_KEYS, read_description

KEYS = [*COLUMN_KEYS, "file", "features", "references", "directed", "symmetric", "source"]
ITEMS = st.booleans() | st.integers(-2, 2000) | st.sampled_from(["", ".", "..", "none", "order"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop")) / "graph.toml"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    section=st.sampled_from(["[nodes.region]", "[nodes.product]", "[edges.reviews]"]),
    key=st.sampled_from(KEYS),
    value=ITEMS | st.lists(ITEMS | st.lists(ITEMS, max_size=1), max_size=2),
    in_table=st.booleans(),
)
def test_any_value_is_taken_or_refused_without_a_traceback(path, section, key, value, in_table):
    text = f"{{ column = {json.dumps(value)} }}" if in_table else json.dumps(value)
    path.write_text(SHOP.replace(section, f"{section}\n{key} = {text}"))
    with suppress(UserError):
        assert len(read_description(path).entries()) == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_it_is_read_as_windows_saves_it(path, encoding):
    text = SHOP.replace("returned", "zurückgeschickt")
    path.write_text(text, encoding, newline="\r\n")
    assert read_description(path).labelled().chosen.label == "zurückgeschickt"
