"""Ways to reach a host. A transport only opens a byte pipe to a Python process there.

There are four: `local`, `sandbox`, `ssh` and `doors`. To add one:

1. In a new module here, subclass `base.Transport` and write `open`. If a command can carry the
   pipe, as `docker exec -i` can, return a `base.ProcessPipe`; `local` is the smallest example.
2. Add its name to `ClusterSpec.kind` (launcher/base/cluster.py) and to `choose.make_transport`.
3. Let `parse_config` (ae/hosts/config.py) set that kind.
"""
