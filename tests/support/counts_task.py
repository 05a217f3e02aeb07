"""A task in one file: Poisson regression of counts. Outputs are the logarithms of the rates."""

import numpy as np

from runners.tasks.regression import Targets
from runners.tasks.vertices.task import VertexTask


class Counts(Targets):
    def as_targets(self, labels):
        return labels

    def loss(self, outputs, targets, num_in_step):
        logs = outputs[: len(targets)]
        terms = logs.exp() - targets.nan_to_num() * logs
        return (terms * ~targets.isnan()).sum() / num_in_step

    def predict(self, outputs):
        return np.exp(outputs)

    def scores(self, outputs, labels, gather, needed=None):
        errors = np.concatenate(gather(np.abs(self.predict(outputs) - labels).ravel()))
        return {"mae": float(np.nanmean(errors))} if len(errors) else None

    def constant_outputs(self, training, validation):
        return np.log(np.nanmean(training, axis=0))


class CountRegression(VertexTask):
    @staticmethod
    def labelling_for(summary):
        return Counts(summary["target_names"], means=[0], deviations=[1])  # Not standardised.
