"""A task in one file: Poisson regression of counts. Outputs are the logarithms of the rates."""

import numpy as np

from runners.tasks.regression import Targets
from runners.tasks.vertices.task import VertexTask


class Counts(Targets):
    metrics = ("mae",)

    def as_targets(self, labels):
        return labels

    def loss(self, outputs, targets, num_in_step):
        logs = outputs[: len(targets)]
        return (logs.exp() - targets * logs).sum() / num_in_step

    def predict(self, outputs):
        return np.exp(outputs)

    def scores(self, outputs, labels, gather, needed=None):
        errors = np.concatenate(gather(np.abs(self.predict(outputs) - labels).ravel()))
        return {"mae": float(errors.mean())} if len(errors) else None

    def constant_outputs(self, training, validation):
        return np.log(training.mean(axis=0))


class CountRegression(VertexTask):
    @staticmethod
    def labelling_for(summary):
        return Counts(summary["target_names"], [0], [1])
