"""`halograph plan`."""

from dataclasses import replace
from typing import Any

import click

from ae.config import Config
from ae.display import Display
from ae.doctor import require_health
from ae.forecasting import described_by, make_plan, render_plan
from ae.site import open_site
from halograph.commands import options
from halograph.commands.starting import describe
from launcher.cluster import Cluster, format_rate
from runners.flags import spec_flags


@click.command()
@options.cluster_flags(finds_config=False)
@spec_flags
@click.option("--out", hidden=True, expose_value=False)
@click.option("--retries", hidden=True, expose_value=False)
@click.option("--resume", "--detach", is_flag=True, hidden=True, expose_value=False)
def plan(*, config: Config, **settings: Any) -> int:
    """Predict each method's traffic, memory and epoch time, without training.

    It takes the flags of `train`. With --device-memory, or more than 16 workers, --servers,
    --workers and --link only describe a cluster, and nothing of that size is started.
    """
    spec, display = options.chosen_spec(config, settings), Display()
    if described := described_by(config.cluster, spec):
        config = replace(config, cluster=Cluster.local(config.cluster.hosts[0]))
    with open_site(config) as site:
        require_health(site)
        if described:
            servers, rate = len(described.workers), format_rate(described.link)
            shape = f"{servers} servers, {sum(described.workers)} workers, {rate} links"
            where = f"a described cluster ({shape})"
        else:
            where = describe(config, site.session.workers, site.session.transport.link)
        display.say(f"Plan for {spec.dataset} on {where}")
        made = make_plan(site, spec, described, display)
    click.echo(render_plan(made, described is not None))
    return 0
