"""A config, a model and a policy are read, and refused, in the same way."""

import pytest

from ae.hosts.config import load_config
from runners.base.errors import UserError
from runners.settings.spec import make_spec
from runners.user_code.importing import import_reference, user_errors
from runners.user_code.reading import read_source

READERS = {
    "config": load_config,
    "model": lambda path: make_spec(dataset="d", model=f"{path}:f"),
    "policy": lambda path: make_spec(dataset="d", method="vertex-cut", policy=f"{path}:f"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", ["x = 1\n", "x = '€'\n", "x = '²'\n", "x = 1  # é"])
def test_the_text_is_the_same_however_it_was_saved(tmp_path, encoding, text):
    (path := tmp_path / "mine.py").write_text(text, encoding, newline="\r\n")
    assert read_source(path, "model") == text


def test_a_declared_encoding_is_followed(tmp_path):
    (path := tmp_path / "mine.py").write_text(text := "# coding: cp1252\nx = '€'\n", "cp1252")
    assert read_source(path, "config") == text


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"f = 1\ng = (", "mine.py, line 2: .* never closed. It must be Python"),
        (b"PK\x03\x04\x00\x00\x80", "mine.py is not text .* Save the {kind} as a Python file"),
        ("f = 1".encode("utf-16"), "mine.py is not text .* in UTF-8"),
        ("\n\nf = 'é'".encode("cp1252"), "mine.py is not text .* in UTF-8"),
    ],
)
def test_a_file_that_is_not_python_is_refused(tmp_path, kind, content, message):
    (path := tmp_path / "mine.py").write_bytes(content)
    with pytest.raises(UserError, match=message.format(kind=kind)):
        READERS[kind](path)


def test_a_policy_is_stored_without_its_comments_and_layout(tmp_path):
    (path := tmp_path / "mine.py").write_text('# Why.\n\ndef f(s,d): return "é"\n', "utf-8")
    assert READERS["policy"](path).policy_source == "def f(s, d):\n    return 'é'"


def test_an_error_names_the_last_line_of_the_user_s_that_ran():
    sources = {"mine": "import json\ndef f():\n    return json.loads('')\n"}
    message = r"^mine.py, line 3: JSONDecodeError: .* Ask\.$"
    with pytest.raises(UserError, match=message), user_errors("--method mine.py:f", "Ask."):
        import_reference("mine.py:f", sources, "method")()
