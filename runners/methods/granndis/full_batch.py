"""Opt_FB, the baseline of GraNNDis (Song et al., PACT 2024)."""

from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.methods.base import Method
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec


class FullBatch(Method):
    """Before every convolution, each worker fetches its halo from the owners.

    As published, the raw input features travel every epoch, a row travels once per worker that
    needs it, and every row is computed. Kernels and transport are those of the other methods.
    """

    def set_up(self) -> None:
        view = self.context.dataset.train
        targets = self.targets(every_row=True)
        rule = LayerRule(view.graph.neighbours, within_server=False, sends_raw_rows=True)
        builder = LayoutBuilder(view, self.context.layout_topology)
        layout = builder.build(targets, [rule] * self.model.num_layers)
        self.batch = self.whole_batch(layout)

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        return Schedule(sends_raw_rows=True)
