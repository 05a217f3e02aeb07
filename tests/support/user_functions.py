"""Losses, metrics and optimizers, as users write them."""

import torch
from torch.nn import functional


def focal(outputs, labels):
    losses = functional.cross_entropy(outputs, labels, reduction="none")
    return (1 - (-losses).exp()) ** 2 * losses


def huber(outputs, labels):
    return functional.huber_loss(outputs, labels, reduction="none", delta=5.0)


def reduced(outputs, labels):
    return functional.cross_entropy(outputs, labels)


def weighed_by_the_batch(outputs, labels):
    return focal(outputs, labels) / labels.bincount()[labels]


def detached(outputs, labels):
    return focal(outputs, labels).detach()


def by_position(outputs, labels):
    """It depends on the rows' order."""
    return (outputs.softmax(1)[range(len(labels)), labels] * torch.arange(len(labels))).sum()


def two_groups(named_parameters, lr):
    biases = [weight for name, weight in named_parameters if name.endswith("bias")]
    others = [weight for name, weight in named_parameters if not name.endswith("bias")]
    return torch.optim.SGD([{"params": others}, {"params": biases, "lr": 0.3}], lr, momentum=0.9)


def fixed_rate(parameters):
    return torch.optim.RMSprop(parameters, lr=0.001)
