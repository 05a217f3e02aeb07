"""`python -m ae.coordinator` carries out a detached run. Its output is the run's console log."""

import sys
from contextlib import suppress

from ae.console.display import Display
from ae.console.interrupts import interrupt_on_signals
from ae.hosts.site import open_site
from ae.running.queues import Executor
from ae.tracking.detach import Order
from ae.tracking.registry import Journal
from launcher.base.errors import LaunchError
from launcher.transports.doors import DoorTransport


def main() -> None:
    interrupt_on_signals()
    order = Order.model_validate_json(sys.stdin.buffer.read())
    journal = Journal(order.journal)
    display = Display()
    with suppress(KeyboardInterrupt, LaunchError), journal.recording_errors():
        with open_site(order.config, DoorTransport(order.doors) if order.doors else None) as site:
            site.code_folders, site.commit = order.code_folders, order.commit
            errors = Executor(order.options, display).execute_all(site, order.queue)
        num_failed = order.num_failed + len(errors)
        display.say(f"Ended with {num_failed} failed runs." if num_failed else "All runs finished.")
        journal.end("failed" if num_failed else "ok")


if __name__ == "__main__":
    main()
