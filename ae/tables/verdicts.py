"""Judging the papers' claims and the user's by what a sweep measured."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Literal, get_args

from tabulate import tabulate

from ae.comparison.collect import Group, Row
from ae.comparison.comparing import mismatch
from ae.comparison.intervals import FIRST_TRIALS, MOST_TRIALS, Paired
from ae.experiments.claims import GROWTH_TOLERANCE, SCORE_TOLERANCE, Claim, papers_graph
from ae.experiments.columns import ACCURACY, TIME_TO_ACCURACY, for_headline
from ae.tables import notes
from ae.tables.cells import ReportTable
from ae.tables.chance import is_near_chance
from ae.tables.notes import one_line
from runners.datasets.named.names import title
from runners.settings.metrics import METRICS

VerdictStatus = Literal["holds", "does not hold", "inconclusive", "not measured"]
HEADINGS = ["Experiment", "Dataset", "Claim", "Published", "Measured", "Verdict", "Note"]

_REPLACED_FLAGS = ("experiments", "trials", "fresh", "redone_rows")
_WIDTHS = {"Dataset": 18, "Claim": 28, "Published": 18, "Measured": 20, "Note": 24}
_EXIT_CODES: dict[VerdictStatus, int] = {"does not hold": 3, "inconclusive": 4, "not measured": 4}


@dataclass(frozen=True)
class Verdict:
    group: Group
    claim: Claim
    status: VerdictStatus
    measured: str = ""
    reason: str = ""
    trials_needed: int | None = None
    """About how many trials would settle an inconclusive claim."""
    is_disturbed: bool = False
    """Whether the claim is inconclusive because it rests on the time of a disturbed run."""
    paired: Paired | None = None
    """The comparison behind the verdict, unless it was disturbed or proves nothing."""

    def cells(self) -> list[str]:
        """Return the verdict's row of the claims table, in the order of `HEADINGS`."""
        dataset = title(self.group.dataset)
        graph = papers_graph(self.group.dataset) or ""
        published = self.claim.by_dataset.get(graph, self.claim.published)
        if graph != dataset and graph in self.claim.by_dataset:
            published += f" ({graph})"
        place = [self.group.experiment.name, dataset, self.claim.text]
        return [*place, published, self.measured, self.status, self.reason]


class _NotMeasuredError(Exception):
    """Raised with the reason why a claim cannot be judged."""


def judge(group: Group) -> Iterator[Verdict]:
    """Judge the papers' claims about the group, and then the user's at each of their points."""
    sections = group.sections()
    for claim in group.experiment.claims:
        yield _judge(group, claim, sections[-1])
    for claim in group.user_claims:
        found = [rows for rows in sections if claim.point.items() <= rows[0].point.items()]
        for rows in found or [[]]:
            yield _judge(group, claim, rows)


def _judge(group: Group, claim: Claim, rows: Sequence[Row]) -> Verdict:
    if group.headline != "accuracy" and claim.column in (ACCURACY, TIME_TO_ACCURACY):
        # A bound in points does not suit an error in the user's units.
        is_error = METRICS[group.headline].has_unit and claim.column is ACCURACY
        name = "r2" if is_error else group.headline
        text = re.sub(r"\baccuracy\b", METRICS[name].title, claim.text, count=1)
        claim = replace(claim, text=text, column=for_headline(claim.column, name), by_dataset={})
    if claim.paper is None and rows and rows[0].section:
        claim = replace(claim, text=f"{claim.text} ({rows[0].section})")
    try:
        if claim.test == "none":
            raise _NotMeasuredError(f"Halograph does not run {claim.baseline}")
        if claim.test == "flat":
            return Verdict(group, claim, *_flat(group, claim))
        return _compare(group, claim, *_pair(rows, claim))
    except _NotMeasuredError as error:
        return Verdict(group, claim, "not measured", reason=str(error))


def advice(verdicts: Sequence[Verdict]) -> list[str]:
    """Say what to run to settle the inconclusive claims. It is empty if nothing would."""
    return [f"{text} {command}" for text, command in settling_commands(verdicts)]


def settling_commands(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, str]]:
    """Yield a sentence and its command, for each set of flags that the sweeps were started with."""
    by_flags: dict[tuple[str, ...], list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.trials_needed:
            given = verdict.group.source.flags
            kept = (word for name in given if name not in _REPLACED_FLAGS for word in given[name])
            by_flags[tuple(kept)].append(verdict)
    num_inconclusive = sum(verdict.status == "inconclusive" for verdict in verdicts)
    for kept_words, unsettled in by_flags.items():
        counts = [verdict.trials_needed or 0 for verdict in unsettled]
        names = ",".join(dict.fromkeys(verdict.group.experiment.name for verdict in unsettled))
        words = [*kept_words, "--experiments", names, "--trials", str(max(counts))]
        which = "some of the" if len(unsettled) < num_inconclusive else "the"
        text = f"To settle {which} inconclusive claims, run the sweep again"
        if any(verdict.is_disturbed for verdict in unsettled):
            words.append("--fresh")
            text += " on a quiet machine"
        if min(counts) < max(counts):
            text += f" (some need only --trials {min(counts)})"
        yield f"{text}:", one_line(shlex.join([*_run_command(), *words]))


def _run_command() -> list[str]:
    """Return what starts a sweep, as the user types it. The two scripts say where they are."""
    folder = os.environ.get("HALOGRAPH_SCRIPTS")
    return ["sh", str(Path(folder, "run_ae.sh"))] if folder else ["halograph", "run"]


def conditions(verdicts: Sequence[Verdict]) -> list[str]:
    """Describe each paper's hardware and data, and then those of the runs compared with it."""
    lines = []
    for paper in dict.fromkeys(verdict.claim.paper for verdict in verdicts):
        groups = [verdict.group for verdict in verdicts if verdict.claim.paper is paper]
        if paper:
            lines.append(f"{paper.name} used {paper.hardware}, and {paper.data}.")
        else:
            lines.append("Claims without a published figure are from the sweep's configs.py.")
        measured = defaultdict(list)
        for group in groups:
            measured[group.experiment.name, notes.cluster(group)].append(notes.data(group))
        for (name, cluster), data in measured.items():
            lines.append(
                f"Measured in experiment {name}. {cluster} {' '.join(dict.fromkeys(data))}"
            )
    return lines


def outcome(verdicts: Sequence[Verdict]) -> tuple[int, str]:
    """Return the exit code and summary of `--check`, without claims about other systems."""
    counts = Counter(verdict.status for verdict in verdicts if verdict.claim.test != "none")
    if not counts:
        return _EXIT_CODES["not measured"], "Check: these logs have no experiment with claims."
    code = next((code for status, code in _EXIT_CODES.items() if counts[status]), 0)
    parts = ", ".join(f"{status}: {counts[status]}" for status in get_args(VerdictStatus))
    noun = "claims" if counts.total() > 1 else "claim"
    summary = f"Check of {counts.total()} {noun}. {parts.capitalize()}."
    return code, summary


def claims_table(verdicts: Sequence[Verdict]) -> ReportTable:
    """Build the table, without the column Published if all claims are the user's own."""
    lines = [dict(zip(HEADINGS, verdict.cells(), strict=True)) for verdict in verdicts]
    has_published = any(line["Published"] for line in lines)
    headings = [heading for heading in HEADINGS if heading != "Published" or has_published]
    rows = [(line[headings[0]], [line[heading] for heading in headings[1:]]) for line in lines]
    legend = ["A claim holds or fails only if its whole [95% interval], paired by trial, says so."]
    return ReportTable(
        "Claims", headings, rows, [*advice(verdicts), *legend, *conditions(verdicts)], name="claims"
    )


def claims_as_text(table: ReportTable) -> str:
    headings, *rows = table.lines(one_line)
    widths = [_WIDTHS.get(heading) for heading in headings]
    ruled = tabulate(rows, headings, maxcolwidths=widths, disable_numparse=True)
    return "\n".join([table.title, ruled, *map(one_line, table.notes)]) + "\n"


def _find(rows: Sequence[Row], name: str, claim: Claim) -> Row:
    """Return the row of the method `name`, if it has a result that can test the claim."""
    row = next((row for row in rows if row.series == name), None)
    if row is None:
        raise _NotMeasuredError(f"the sweep has no {name}")
    if claim.column is TIME_TO_ACCURACY and (missed := notes.missed_target(row)):
        raise _NotMeasuredError(f"{row.label}: target {missed}")
    if row.first and row.first.is_command and not row.sample(claim.column).values:
        raise _NotMeasuredError(f"the command {row.label} gives no {claim.column.heading}")
    if row.first is None or not row.sample(claim.column).values:
        raise _NotMeasuredError(f"no result for {row.label}")
    if claim.needs_servers and len(row.first.environment.workers) == 1:
        raise _NotMeasuredError("it needs two servers or more")
    size = row.first.spec.get("batch_size")
    per_step = size * sum(row.first.environment.workers) if isinstance(size, int) else 0
    if claim.needs_minibatches and row.first.data.num_train <= per_step:
        raise _NotMeasuredError("on this graph an epoch is one step")
    return row


def _pair(rows: Sequence[Row], claim: Claim) -> tuple[Row, Row]:
    row, baseline = (_find(rows, name, claim) for name in (claim.method, claim.baseline))
    if what := row.difference(baseline):
        raise _NotMeasuredError(f"{row.label} and {baseline.label} differ in {what}")
    return row, baseline


def _compare(group: Group, claim: Claim, row: Row, baseline: Row) -> Verdict:
    """Hold the interval of the paired ratios or differences against the claim's bound."""
    paired = _paired(claim, row, baseline)
    count = len(paired.values)
    is_disturbed = claim.column.is_timed and (row.is_disturbed or baseline.is_disturbed)
    measured = _describe(claim, row, baseline, paired, is_disturbed)
    metric = group.headline if claim.column is TIME_TO_ACCURACY else claim.column.metric
    if metric and is_near_chance(baseline, metric):
        reason = f"{baseline.label} does little better than guessing: train for longer"
        return Verdict(group, claim, "not measured", measured, reason)
    usual = 1 if paired.is_ratio else -SCORE_TOLERANCE
    bound = usual if claim.bound is None else claim.bound
    if is_disturbed:
        names = " and ".join(side.label for side in (row, baseline) if side.is_disturbed)
        again = max(count, FIRST_TRIALS)
        reason = f"{names} ran disturbed: run on a quiet machine with --trials {again} --fresh"
        return Verdict(group, claim, "inconclusive", measured, reason, again, is_disturbed=True)
    trials = "one trial" if count == 1 else f"{count} trials"
    trials = f"{row.section}; {trials}" if row.section and claim.paper else trials
    ends = paired.interval or ([paired.estimate] if claim.column.is_counted else [])
    margins = [round(bound - end if claim.at_most else end - bound, 9) for end in ends]
    is_strict = claim.bound is None and paired.is_ratio  # Equal is not "faster".
    satisfied = {margin > 0 if is_strict else margin >= 0 for margin in margins}
    caveat = ""
    if claim.column.is_timed and not row.ran_in_turn_with(baseline):
        caveat = "; timed in different sweeps: --fresh measures them in turn"
    if len(satisfied) == 1:
        status: VerdictStatus = "holds" if any(satisfied) else "does not hold"
        return Verdict(group, claim, status, measured, trials + caveat, paired=paired)
    # Fewer trials show too little of the spread for a forecast.
    needed = FIRST_TRIALS if count < FIRST_TRIALS else paired.trials_to_settle(bound)
    if count == 1:
        reason = f"{trials} has no interval: run with --trials {needed}"
    elif count < FIRST_TRIALS:
        reason = f"{trials} are too few: --trials {needed} may settle it"
    elif needed:
        reason = f"{trials}; about --trials {needed} would settle it"
    else:
        reason = f"{trials}; too near the bound to settle in {MOST_TRIALS} trials"
    return Verdict(group, claim, "inconclusive", measured, reason + caveat, needed, paired=paired)


def _paired(claim: Claim, row: Row, baseline: Row) -> Paired:
    """Return the ratios or differences that the claim's test is about."""
    if not row.pairs(baseline, claim.column):
        raise _NotMeasuredError(f"no trial finished for both {row.label} and {baseline.label}")
    metric = claim.column.metric
    is_inverse = not METRICS[metric].higher_is_better if metric else claim.test == "share"
    first, second = (baseline, row) if is_inverse else (row, baseline)
    if (paired := first.paired(second, claim.column)) is None:
        raise _NotMeasuredError(f"{claim.column.heading} is zero")
    return paired


def _describe(claim: Claim, row: Row, baseline: Row, paired: Paired, is_disturbed: bool) -> str:
    """Word what was measured. A disturbed ratio is left out, since it would suggest a finding."""
    if is_disturbed:
        return "disturbed"
    if paired.is_ratio:
        text = f"{paired.estimate:.2f}{claim.unit}"
        ends = [f"{end:.2f}" for end in paired.interval or ()]
    else:
        ours, theirs = map(fmean, zip(*row.pairs(baseline, claim.column), strict=True))
        metric = METRICS[claim.column.metric or "accuracy"]
        factor, form, unit = (1, "+.3g", "") if metric.has_unit else (100, "+.2f", " points")
        gain = format(factor * paired.estimate, form)
        ends = [format(factor * end, form) for end in paired.interval or ()]
        text = f"{metric.text(ours)} against {metric.text(theirs)}: {gain}{unit}"
    return f"{text} [{', '.join(ends)}]" if ends else text


def _flat(group: Group, claim: Claim) -> tuple[VerdictStatus, str, str]:
    """Compare the deepest model with the shallowest one that has the same cluster and stages."""
    *earlier, last = group.sections()
    deep = _find(last, claim.method, claim)
    high = deep.sample(claim.column).mean
    assert deep.first is not None and high is not None
    for row in (row for rows in earlier for row in rows if row.series == claim.method):
        low = row.sample(claim.column).mean
        if not row.first or low is None or mismatch(row.first, deep.first, ["n_layers", "seed"]):
            continue
        unit = claim.unit
        measured = f"{low:.2f}{unit} at {row.section}, {high:.2f}{unit} at {deep.section}"
        if high <= (1 + GROWTH_TOLERANCE) * low:
            return "holds", measured, f"within {GROWTH_TOLERANCE:.0%}"
        return "does not hold", measured, f"it grows by over {GROWTH_TOLERANCE:.0%}"
    raise _NotMeasuredError("no two depths ran with the same cluster and stages")
