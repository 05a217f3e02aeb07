from functools import partial

import pytest

from halograph.actions.class_source import settings_for_function
from runners.base.errors import UserError
from runners.user_code.functions import UserFunction


def scaled(x, factor):
    return x * factor


def sent(function):
    settings = settings_for_function(function, "loss")
    return UserFunction("loss", settings["loss"], settings["loss_source"], "")


def test_lambdas_and_partials_compute_what_they_did_at_home():
    offset = 10
    functions = [lambda x: x + offset, lambda x: -x if x else 7, partial(scaled, factor=5)]
    functions += [lambda x, k=k: scaled(x, k) for k in (2, 3)]
    assert [sent(function)(1) for function in functions] == [11, -1, 5, 2, 3]


def test_an_error_quotes_its_line_as_the_number_is_lost():
    with pytest.raises(UserError, match=r"line `return x \* factor`: TypeError"):
        sent(partial(scaled, factor=None))(1)


def test_an_object_is_refused():
    with pytest.raises(UserError, match="Make that object inside the function"):
        sent(type("Loss", (), {"__call__": scaled})())
