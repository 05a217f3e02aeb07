"""Reading `--class-weights`, and the weighted losses. tests/parity has them on a cluster."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from runners.base.errors import UserError
from runners.settings.spec import make_spec
from runners.tasks.class_weights import named_weights
from runners.tasks.classification import MultiLabel, SingleLabel


@given(st.dictionaries(st.text("ab ,é", min_size=1, max_size=4), st.floats(0.01, 99), min_size=1))
def test_a_dictionary_gives_its_weights_whatever_the_names(weights):
    text = make_spec(dataset="d", class_weights=weights).class_weights
    assert named_weights(text, [*weights, "rest"]).tolist() == [*weights.values(), 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5", "Give balanced, or classes with their weights"),
        ("fraud=2,5", "Decimals take a point"),
        ("frau=2", "Did you mean 'fraud'"),
        ("fraud=2, fraud=3", "twice"),
        *((f"fraud={number}", "Give a number from") for number in ("", "0", "-1", "nan", "inf")),
    ],
)
def test_bad_weights_are_explained(text, message):
    with pytest.raises(UserError, match=message):
        named_weights(text, ["fraud", "other"])


def test_minibatches_average_to_torch_s_weighted_mean():
    logits, labels = torch.randn(12, 3).double(), torch.tensor([0] * 9 + [1] * 3)
    task = SingleLabel(["a", "b", "absent"])
    task.weigh_classes("balanced", labels.numpy())
    losses = [task.loss(*part, 4) for part in zip(logits.split(4), labels.split(4), strict=True)]
    expected = functional.cross_entropy(logits, labels, torch.tensor([1, 3, 0]).double())
    torch.testing.assert_close(sum(losses) / 3, expected)


@pytest.mark.parametrize(("text", "weights"), [("balanced", [3, 1]), ("b=5", [1, 5])])
def test_with_several_labels_a_weight_is_that_of_the_ones(text, weights):
    logits, labels = torch.randn(4, 2), np.array([[1, 1], [0, 1], [0, 0], [0, 0]])
    task, targets = MultiLabel(["a", "b"]), torch.from_numpy(labels)
    task.weigh_classes(text, labels)
    ones = torch.tensor(weights) * targets * logits.sigmoid().log()
    expected = -(ones + (1 - targets) * (-logits).sigmoid().log()).mean()
    torch.testing.assert_close(task.loss(logits, targets, 4), expected)
