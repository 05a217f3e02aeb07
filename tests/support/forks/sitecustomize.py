"""Has every launcher that a test starts get its agents from the fork server (see `hand_over`).

`halograph launch` is left alone, since its tests are about the agents themselves.
"""

import os
import sys


class _BeforeTransports:
    def find_spec(self, name, path=None, target=None):
        if name == "launcher.transports.base":
            sys.meta_path.remove(self)
            _install()


def _install():
    from forked_agents import program_for

    from launcher.transports import bootstrap

    program = bootstrap.program

    def chosen(entry, settings):
        """A forked command gets its arguments and environment only after its imports."""
        server = os.environ.get("HALOGRAPH_TEST_FORK_SERVER")
        is_forked = server and sys.argv[1:2] != ["launch"]
        return (program_for(server) if is_forked else program)(entry, settings)

    bootstrap.program = chosen


sys.meta_path.insert(0, _BeforeTransports())
