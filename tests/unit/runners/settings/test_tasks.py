"""One line in `TASKS` gives a task its flag, its defaults and its checks."""

import shlex

import pytest

from halograph.commands.train import train
from runners.base.errors import UserError
from runners.settings.flags import as_flags
from runners.settings.spec import make_spec
from runners.settings.tasks import TASKS, TaskRules


def add_task(monkeypatch, **details):
    details = {"labels": "numbers", "metrics": ("mae",)} | details
    monkeypatch.setitem(TASKS, "mine", TaskRules("mine", "my_module:Mine", **details))


def parsed(flags):
    given = train.make_context("train", shlex.split(flags)).params
    return make_spec(**{name: given[name] for name in ("dataset", "task", "lr", "weight_decay")})


def test_an_unknown_task_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match="--task 'mine' is not valid: choose from classification"):
        make_spec(dataset="g", task="mine")


def test_an_added_task_is_a_choice_of_the_flag_and_has_its_defaults(monkeypatch):
    add_task(monkeypatch, defaults={"lr": 0.5})
    spec = parsed("--dataset g --task mine")
    assert (spec.task_rules.implementation, spec.lr) == ("my_module:Mine", 0.5)
    usual_rate = make_spec(dataset="g", task="mine", lr=0.01)
    assert parsed(as_flags(usual_rate)) == usual_rate


def test_an_added_task_takes_the_settings_of_its_kind_of_labels(monkeypatch):
    add_task(monkeypatch)
    assert make_spec(dataset="g", task="mine", inductive=True, method="bulk-sampling").inductive
    add_task(monkeypatch, labels="edges")
    assert make_spec(edges="e.csv", task="mine").edge_shares == "85,5,10"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"metric": "r2"}, "--task mine has no --metric r2. Choose from: mae"),
        ({"class_weights": "balanced"}, "no effect on --task mine.*--task classification"),
        ({"time_column": "t"}, "no effect on --task mine.*--task link"),
    ],
)
def test_an_added_task_refuses_what_it_does_not_declare(monkeypatch, settings, words):
    add_task(monkeypatch)
    with pytest.raises(UserError, match=words):
        make_spec(dataset="g", task="mine", **settings)
