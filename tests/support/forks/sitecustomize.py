"""Has every launcher that a test starts get its agents from the fork server (see `hand_over`).

`halograph launch` is left alone, since its tests are about the agents themselves.
"""

import os
import sys

# The loader's read of its line may take this much more from the pipe, which the fork then lacks.
_PADDING = b" " * (1 << 17)


class _BeforeTransports:
    def find_spec(self, name, path=None, target=None):
        if name == "launcher.transports.base":
            sys.meta_path.remove(self)
            _install()


def _install():
    from pathlib import Path

    from launcher.agent.wire import LOADER, encode_program
    from launcher.transports import bootstrap

    program = bootstrap.program

    def handed_over(entry, settings):
        server = os.environ.get("HALOGRAPH_TEST_FORK_SERVER")
        if not server or sys.argv[1:2] == ["launch"]:
            return program(entry, settings)
        source = Path(__file__).with_name("hand_over.py").read_text()
        first = encode_program(f"{source}main{(server, LOADER)!r}")
        return first + _PADDING + program(entry, settings)

    bootstrap.program = handed_over


sys.meta_path.insert(0, _BeforeTransports())
