"""`halograph verify`."""

from typing import Any

import click
from click.core import ParameterSource
from tabulate import tabulate

from ae.console.display import Display
from ae.hosts.config import Config
from ae.hosts.doctor import require_health
from ae.hosts.site import open_site
from ae.hosts.staging import Stager
from ae.running.start_ranks import ask_ranks
from halograph.actions.chosen_settings import chosen_spec
from halograph.commands import options
from runners.base.errors import UserError
from runners.formats.verify_result import TOLERANCES, VerifyResult
from runners.settings.flags import TrainingCommand, spec_flags
from runners.settings.spec import RunSpec, make_spec


@click.command(cls=TrainingCommand)
@options.cluster_flags(finds_config=True)
@spec_flags
@click.option("--steps", type=click.IntRange(1), default=3, show_default=True, help="To compare.")
@options.ignoring_train_flags
def verify(*, config: Config, steps: int, **settings: Any) -> int:
    """Compare a method's loss and gradients with those of one process on the whole graph.

    It takes the flags of `train`, but computes in float64 unless --dtype is given. The first
    host needs the memory for the whole graph.
    """
    if click.get_current_context().get_parameter_source("dtype") is ParameterSource.DEFAULT:
        settings["dtype"] = "float64"
    spec = _for_comparing(chosen_spec(config, settings), steps)
    display = Display()
    with open_site(config.overridden(spec.device, spec.backend)) as site:
        require_health(site, display)
        spec = spec.fitted(site.session.workers)
        staged = Stager(site, display).stage(spec, site.session.workers)
        with display.activity("Verifying"):
            verdict = VerifyResult(**ask_ranks(site, "verify", spec, staged, display))
    click.echo(_table(verdict))
    method = verdict.forecast
    limit = f"{TOLERANCES[spec.dtype]:g} in {spec.dtype}"
    if not method.is_exact and verdict.is_within_rounding:
        click.echo(f"In these steps {method} agrees with one process to {limit}.")
        click.echo("It is not declared exact, so its runs are marked approximate.")
    elif not method.is_exact:
        most = max(step.gradient_error for step in verdict.steps)
        click.echo(f"Approximate, as it is meant to be: {method} is off by up to {most:.2%}.")
    elif verdict.is_within_rounding:
        click.echo(f"Exact: {method} agrees with one process to {limit}.")
    else:
        advice = "Do not trust its results on this cluster."
        if spec.method_source:
            advice = "Correct the method, or remove its `exact = True`."
        if spec.model_source:
            advice += " Your model may depend on the split, or draw random numbers by position."
        raise UserError(
            f"{method} should be exact, but differs from one process by more than {limit}. {advice}"
        )
    return 0


def _for_comparing(spec: RunSpec, steps: int) -> RunSpec:
    changes: dict[str, Any] = {"n_epochs": steps, "no_eval": True, "metric": None, "patience": None}
    changes["init_from"] = None  # Only a run sends these weights to the hosts.
    if spec.batch_size or (spec.epoch_iter or 1) > 1:  # Each batch draws masks of its own.
        changes["dropout"] = 0
    return make_spec(**spec.model_dump() | changes)


def _table(verdict: VerifyResult) -> str:
    rows = [
        [
            number,
            f"{step.loss:.10f}",
            f"{step.true_loss:.10f}",
            f"{step.loss_error:.1e}",
            f"{step.gradient_error:.1e}",
            step.worst_weight,
        ]
        for number, step in enumerate(verdict.steps, start=1)
    ]
    headers = ["Step", "Loss", "One process", "Loss error", "Gradient error", "Largest in"]
    return (
        f"{tabulate(rows, headers, tablefmt='pretty')}\nGradient error is relative to the "
        f"gradient's norm, at the same weights and with dropout {verdict.dropout:g}."
    )
