"""A file of features that would be misread stops the run."""

import json

import pytest
from support.data import loader

from runners.base.errors import UserError
from runners.settings.spec import make_spec


@pytest.fixture
def read(tmp_path):
    def read(features, **chosen):
        texts = {
            "nodes": "id,label\n" + "".join(f"n{row},{row % 2}\n" for row in range(10)),
            "edges": "source,target\n" + "".join(f"n{row},n{row + 1}\n" for row in range(10)),
            "features": json.dumps(features),
        }
        for role, text in texts.items():
            (tmp_path / role).write_text(text)
        dataset = make_spec(**{role: str(tmp_path / role) for role in texts}).dataset
        return loader(tmp_path)(dataset, dangling="add", **chosen)

    return read


def test_lists_that_could_be_vectors_or_words_are_refused(read):
    with pytest.raises(UserError, match="could be vectors or words"):
        read({f"n{row}": [row, 2, 2] for row in range(10)})
    assert read({f"n{row}": [row, 2.0, 2] for row in range(10)}).features.width == 3


def test_a_file_that_is_keyed_by_other_ids_is_refused(read):
    with pytest.raises(UserError, match="has only 1 of the vertices' ids"):
        read({"n0": ["a"]} | {f"N{row}": ["b"] for row in range(1, 10)})


def test_only_vertices_of_the_table_count_as_lacking(read):
    assert not read({f"n{row}": ["a"] for row in range(10)}).warnings
    assert "lacks 1 of" in read({f"n{row}": ["a"] for row in range(9)}).warnings[0]
