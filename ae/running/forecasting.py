"""Running the planner on a site, and formatting its answer as a table."""

from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from ae.console.display import Display
from ae.hosts.site import Site
from ae.hosts.staging import Stager
from ae.running.start_ranks import ask_ranks
from launcher.base.cluster import ClusterSpec, format_rate
from runners.base.errors import UserError
from runners.base.units import format_bytes, format_seconds
from runners.formats.forecasts import Forecast, Plan
from runners.settings.spec import RunSpec
from runners.settings.variants import variant

MAX_DESCRIBED_SERVERS = 64
MAX_STARTED_WORKERS = 16
DEFAULT_DESCRIBED_LINK = 10**10


@dataclass(frozen=True)
class Described:
    """A cluster that is planned for but not started."""

    workers: tuple[int, ...]
    link: int


def described_by(cluster: ClusterSpec, spec: RunSpec) -> Described | None:
    """Return the cluster to plan for without starting it, or None to start `cluster`.

    A sandbox is only described if it is too large to start, or if its memory is given.
    """
    workers = tuple(host.workers or 1 for host in cluster.hosts)
    if cluster.is_remote or (spec.device_memory is None and sum(workers) <= MAX_STARTED_WORKERS):
        return None
    if len(workers) > MAX_DESCRIBED_SERVERS:
        raise UserError(
            f"A plan covers up to {MAX_DESCRIBED_SERVERS} servers, not {len(workers)}. "
            "Lower --servers."
        )
    return Described(workers, cluster.link or DEFAULT_DESCRIBED_LINK)


def make_plan(site: Site, spec: RunSpec, described: Described | None, display: Display) -> Plan:
    workers = described.workers if described else site.session.workers
    spec.fitted(workers)
    staged = Stager(site, display).stage(variant(spec, {"method": "auto"}), workers)
    stands_for: dict[str, Any] = {}
    if described:
        stands_for = {"workers": workers, "environment": {"link_bits_per_second": described.link}}
    with display.activity("Planning"):
        return Plan(**ask_ranks(site, "plan", spec, staged, display, **stands_for))


def render_plan(plan: Plan, is_described: bool) -> str:
    headers = ["Method", "Exact", "Traffic", "Replication", "Memory", "Fits", "Epoch"]
    offloads = any(forecast.offloading for forecast in plan.forecasts)
    headers[5:5] = ["Host memory", "Disk"] * offloads
    table = tabulate(
        [_row(forecast, forecast == plan.chosen, offloads) for forecast in plan.forecasts],
        headers,
        tablefmt="pretty",
        colalign=["left", *["right"] * (len(headers) - 1)],
    )
    link = ""
    if rate := plan.link_bits_per_second:
        link = f" The link is {'described' if is_described else 'measured'} as {format_rate(rate)}."
    workers = " Each worker is taken to be as fast as this machine." if is_described else ""
    if offloads:
        workers += " They leave out the time that offloaded rows take to move."
    return (
        f"{table}\n"
        "Traffic is between servers, per epoch. "
        "Replication is copies of a row in the widest layer.\n"
        f"Memory is the fullest worker's, of {format_bytes(plan.memory_budget)}, beyond "
        f"{format_bytes(plan.interpreter_bytes)} for the interpreter.\n"
        f"Epoch times are predictions.{link}{workers}\n"
        f"{plan.reason}"
    )


def _row(forecast: Forecast, is_chosen: bool, with_offloading: bool) -> list[str]:
    elsewhere = ["", ""] * with_offloading
    if offloading := forecast.offloading:
        sizes = max(offloading.host_bytes), max(offloading.disk_bytes)
        elsewhere = [format_bytes(size) if size else "" for size in sizes]
    return [
        f"{forecast}{' (auto)' if is_chosen else ''}",
        "yes" if forecast.is_exact else "no",
        format_bytes(forecast.inter_server_bytes),
        f"{forecast.replication:.2f}",
        format_bytes(max(forecast.memory_bytes)),
        *elsewhere,
        "yes" if forecast.fits else "no",
        format_seconds(forecast.epoch_seconds or 0),
    ]
