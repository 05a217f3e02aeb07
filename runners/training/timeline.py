"""One epoch of every rank, in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Sequence
from typing import Any

from runners.comm.meter import Trace
from runners.comm.topology import INTER_SERVER, INTRA_SERVER, Topology
from runners.machine.disturbance import machine_name

TIMELINE_VERSION = 1
MAX_SPANS = 20_000
"""The ranks share this number equally. It keeps the file near 2 MB."""

_TITLES = {INTRA_SERVER: "waiting inside the server", INTER_SERVER: "waiting between servers"}


def gather_timeline(trace: Trace, topology: Topology, epoch: int) -> str:
    """Return the text of `timeline.json`, from every rank's `trace` of `epoch`. Collective."""
    # A span is no longer than those around it, so keeping the longest leaves no orphans.
    spans = sorted(trace.spans, key=lambda span: span.end - span.start)[::-1]
    kept = spans[: MAX_SPANS // len(topology.ranks)]
    local = {"machine": machine_name(), "start": trace.start, "spans": kept}
    ranks = topology.all_gather(local | {"num_left_out": len(spans) - len(kept)})
    content = {
        "format_version": TIMELINE_VERSION,
        "traceEvents": trace_events(ranks, topology.server_of.tolist()),
        "displayTimeUnit": "ms",
        "otherData": {"epoch": epoch, "num_spans_left_out": [r["num_left_out"] for r in ranks]},
    }
    return json.dumps(content, separators=(",", ":")) + "\n"


def trace_events(ranks: Sequence[dict[str, Any]], server_of: Sequence[int]) -> list[dict[str, Any]]:
    """Return a process per server, a thread per rank and per background thread, and their spans.

    The ranks of one machine share a clock. Time 0 is the first start on each machine, which
    follows a collective and is thus nearly the same moment on all.
    """
    # Perfetto reserves the id 0, and takes a thread with a process's id for its main thread.
    first_tid = max(server_of) + 2
    events = [
        {"ph": "M", "name": "process_name", "pid": server + 1, "args": {"name": f"server {server}"}}
        for server in sorted(set(server_of))
    ]
    for rank, of_rank in enumerate(ranks):
        zero = min(other["start"] for other in ranks if other["machine"] == of_rank["machine"])
        tracks = {}
        for name, start, end, num_bytes, in_background in sorted(
            of_rank["spans"], key=lambda s: s[1]
        ):
            track = {"pid": server_of[rank] + 1, "tid": first_tid + 2 * rank + in_background}
            tracks[f"rank {rank}" + ", background" * in_background] = track
            # Rounding both ends, not the length, keeps the spans nested, as the format demands.
            first, last = (round(1e6 * (of_rank["start"] - zero + time)) for time in (start, end))
            title = _TITLES.get(name, name.replace("_", " "))
            args = {"args": {"bytes_sent": num_bytes}} if num_bytes else {}
            events.append(
                {"ph": "X", "name": title, "ts": first, "dur": last - first} | track | args
            )
        events += [
            {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}
            for name, track in tracks.items()
        ]
    return events
