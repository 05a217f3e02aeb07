"""The launcher's side of `hand_over`: it goes ahead of each agent's program."""

from pathlib import Path

from launcher.agent.wire import LOADER, encode_program
from launcher.transports.bootstrap import program

# The loader's read of its line may take this much more from the pipe, which the fork then lacks.
_PADDING = b" " * (1 << 17)


def program_for(server):
    """Return a replacement for `bootstrap.program`, whose agents the `server` forks."""
    source = Path(__file__).with_name("hand_over.py").read_text()
    first = encode_program(f"{source}main{(server, LOADER)!r}")
    return lambda entry, settings: first + _PADDING + program(entry, settings)
