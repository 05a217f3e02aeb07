"""The file that `predict --users` takes."""

import numpy as np
import pytest

from runners.base.errors import UserError
from runners.datasets.base.texts import Texts
from runners.datasets.tables.pairs import vertices_by_id
from runners.datasets.tables.users import read_users

IDS, SIDES = ["7", "user 1", "Zoë, A", "film"], np.array([0, 0, 0, 1], np.uint8)


def read(folder, text, encoding="utf-8"):
    (path := folder / "users.csv").write_bytes(text.encode(encoding))
    vertices = vertices_by_id(Texts.of(IDS), len(IDS), SIDES)
    return read_users(path, vertices, SIDES, ("customer no", "film")).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'user 1\n7\n"Zoë, A"\n7\n',
        'User ID\r\n user 1 \r\n\r\n7.0\r\n"Zoë, A"',
        'Customer no\nuser 1\n7\n"Zoë, A"\n',
        "Our best\n\nid;customer_no;age\n1;user 1;3\n2;7;4\n3;Zoë, A;5\n",
        ',user\n0,user 1\n1,7\n2,"Zoë, A"\n',
    ],
)
def test_a_list_or_a_table_gives_each_user_once_in_its_order(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("7\nnobody\n", "line 2: 'nobody' is not the id of a source"),
        ("user 2\n7\n", "line 1: 'user 2' is not the id.*header"),
        ("source\n7\nfilm\n", "line 3: 'film' is a target"),
        ("a,b\n7,7\n", "Call that of the users `source`"),
        ("source\n", "has no ids"),
        ("", "has no ids"),
    ],
)
def test_a_file_that_names_anything_else_is_refused(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        read(tmp_path, text)
