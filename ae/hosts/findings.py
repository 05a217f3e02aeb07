"""The result of one check of the cluster, and the table that lists such results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tabulate import tabulate

CheckStatus = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class HostFinding:
    host: str
    check: str
    status: CheckStatus
    detail: str
    fix: str = ""

    def __str__(self) -> str:
        text = self.detail if self.host in self.detail else f"{self.host}: {self.detail}"
        return f"{text.rstrip('.')}. {self.fix}".rstrip()


def table(findings: Sequence[HostFinding]) -> str:
    hosts = list(dict.fromkeys(finding.host for finding in findings))
    rows = []
    for finding in sorted(findings, key=lambda finding: hosts.index(finding.host)):
        text = f"{finding.detail.rstrip('.')}. {finding.fix}" if finding.fix else finding.detail
        rows.append([finding.host, finding.check, finding.status, text])
    headers = ["Host", "Check", "Result", "Details and fix"]
    widths = [None, None, None, 70]
    breaks = {"break_long_words": False, "break_on_hyphens": False}  # Keeps commands whole.
    return str(tabulate(rows, headers, maxcolwidths=widths, disable_numparse=True, **breaks))
