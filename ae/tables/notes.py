"""The notes under a table: its units, its cluster and data, and warnings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from ae.comparison.collect import Group, Row
from ae.comparison.comparing import differ_in_data
from ae.comparison.intervals import FIRST_TRIALS
from ae.experiments.columns import TARGET_SHARE, TOTAL_TIME, TRAFFIC, VALIDATION, ReportColumn
from ae.experiments.grids import describe_value
from ae.results.run import SCORES
from launcher.base.cluster import format_rate
from runners.datasets.named.names import is_synthetic, title
from runners.formats.records import WARM_UP_EPOCHS
from runners.settings.metrics import METRICS

_MOST_LISTED = 12


def listed(words: Iterable[str], separator: str = ", ") -> str:
    """Join the distinct words. A long list ends with "and N more"."""
    distinct = list(dict.fromkeys(words))
    rest = len(distinct) - _MOST_LISTED
    return separator.join(distinct[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def epochs(group: Group) -> str:
    counts = {run.num_epochs for run in group.runs()}
    if len(counts) != 1 or group.source.kind == "artifact":
        return f"the epochs after the first {WARM_UP_EPOCHS}"
    (count,) = counts
    return f"epochs {WARM_UP_EPOCHS + 1 if count > WARM_UP_EPOCHS else 1} to {count}"


def cluster(group: Group) -> str:
    return " ".join(cluster_facts(group))


def cluster_facts(group: Group) -> list[str]:
    """Describe the servers, their link and their devices."""
    if group.source.kind == "artifact":
        return [
            "Cluster: the artifact's logs record neither it nor device and backend; its rows are "
            "taken to share them."
        ]
    used = [run.environment for run in group.runs() if run.environment.workers]
    used = used or [group.source.conditions]
    if not used[0].workers:
        return ["Cluster: not recorded."]
    shapes = listed(map(_shape, sorted({environment.workers for environment in used})))
    kinds: dict[str | None, list[str]] = defaultdict(list)
    for environment in used:
        rate = environment.link_bits_per_second
        if environment.cluster == "sandbox":
            kinds["sandbox"].append(format_rate(rate) if rate else "unshaped")
        else:
            kinds["loopback" if environment.cluster == "loopback" else "hosts"] += environment.hosts
    sentences = []
    for kind, details in kinds.items():
        where = "sandbox on one machine"
        link = f"emulated, {listed(details)}"
        if kind == "hosts":
            where = ", ".join(dict.fromkeys(details))
            link = "the hosts' own network"
            if transports := listed(
                name for environment in used for name in environment.transports
            ):
                link += f" ({transports})"
        elif kind == "loopback":
            link = "plain loopback, unshaped (network namespaces were not available)"
        sentences += [f"Cluster: {where}; {shapes} (servers x workers).", f"Link: {link}."]
    return [*(sentences if len(kinds) == 1 else [" ".join(sentences)]), _hardware(group)]


def _hardware(group: Group) -> str:
    """Name the device, backend and precision, with the rows that used them if the rows differ."""
    labels: dict[str, list[str]] = defaultdict(list)
    for row in group.rows:
        for run in row.runs.values():
            devices = run.environment.device_names(" and ") or "not recorded"
            text = f"Device: {devices}. Backend: {run.environment.backend or 'not recorded'}"
            if (dtype := run.setting("dtype")) != "float32":
                text += f". Precision: {dtype}"
            labels[text].append(row.label)
    if len(labels) < 2:
        return f"{next(iter(labels), 'Device and backend: not recorded')}."
    return " ".join(f"{text}, for {listed(rows, '; ')}." for text, rows in labels.items())


def data(group: Group) -> str:
    facts = [*_graph_facts(group), *_training_facts(group), _origin(group)]
    return "; ".join([f"Data: {title(group.dataset)}", *facts]) + "."


def size(group: Group) -> str:
    """Return the part of `data` that is about the graph. It is empty if nothing is known."""
    facts = _graph_facts(group)
    return "; ".join([f"Data: {title(group.dataset)}", *facts]) + "." if facts else ""


def data_conditions(group: Group) -> list[str]:
    """Return the rest of `data`."""
    facts = _training_facts(group)
    return [*([f"Runs: {'; '.join(facts)}."] if facts else []), f"Source: {_origin(group)}."]


def _graph_facts(group: Group) -> list[str]:
    facts = ["synthetic stand-in, not the real graph"] if is_synthetic(group.dataset) else []
    if group.source.kind != "artifact" and (runs := group.runs()):
        graph = runs[0].data
        facts.append(f"{graph.num_vertices:,} vertices, {graph.num_edges:,} directed edges")
    return facts


def _training_facts(group: Group) -> list[str]:
    facts = []
    if group.source.kind != "artifact" and (runs := group.runs()):
        modes = ("inductive" if run.spec.get("inductive") else "transductive" for run in runs)
        counts = listed(map(str, sorted({run.num_epochs for run in runs})), " or ")
        facts.append(f"{listed(modes, ' or ')}, {counts} epochs")
        if not runs[0].has_default("task"):
            facts.append(f"task {runs[0].setting('task')}")
        if runs[0].data.multi_label:
            facts.append("multi-label, so accuracy is micro-F1")
    num_trials = max(len(row.runs) for row in group.rows)
    if num_trials > 1:
        facts.append(f"mean of {num_trials} trials")
    if any(len({run.data.key for run in row.runs.values()}) > 1 for row in group.rows):
        facts.append("each trial draws its own split from its seed")
    return facts


def _origin(group: Group) -> str:
    earlier, *others = {run.reused_from for run in group.runs()} or {None}
    reused = f", which reused all runs from sweep {earlier}" if earlier and not others else ""
    origins = {
        "sweep": f"sweep {group.source.id}{reused}",
        "artifact": "the newest summary in each of the artifact's folders",
        "runs": "runs of halograph train",
    }
    return origins[group.source.kind]


def traffic(group: Group) -> str:
    sizes = (f"{row.label} {row.sample(TRAFFIC).text(2).split()[0]}" for row in group.rows)
    return f"Traffic between servers (MB per epoch): {', '.join(sizes)}"


def approximations(rows: Sequence[Row]) -> Iterator[str]:
    known = [(row, row.first) for row in rows if row.first]
    if rounded := [f"{row.label} ({run.wire})" for row, run in known if run.wire]:
        yield f"Approximate, because --wire rounds what crosses servers: {listed(rounded, '; ')}."
    if rounded := [f"{row.label} ({run.gradient_wire})" for row, run in known if run.gradient_wire]:
        yield f"Approximate, because --gradient-wire rounds the gradients: {listed(rounded, '; ')}."
    inexact = [(row, run) for row, run in known if run.approximate and not run.is_rounded]
    if built_in := [row.series for row, run in inexact if not run.is_user_method]:
        yield f"Approximate, by sampling or stale history: {listed(built_in, '; ')}."
    if users := [row.series for row, run in inexact if run.is_user_method]:
        yield f"Approximate, as their code does not declare them exact: {listed(users, '; ')}."
    if commands := [row.series for row, run in known if run.is_command]:
        names = listed(commands, "; ")
        yield f"Timed and scored by their own command, and not known to be exact: {names}."


def meanings(group: Group, columns: Sequence[ReportColumn]) -> str:
    texts = (
        about_scores(column.meaning, [group]) if column.metric else column.meaning
        for column in columns
    )
    return " ".join(filter(None, texts))


def about_scores(sentence: str, groups: Sequence[Group]) -> str:
    """Limit a sentence on how scores are measured to the rows that Halograph scored."""
    runs = [run for group in groups for run in group.runs()]
    if any(run.lacks_validation for run in runs):
        best = "at the best validation epoch"
        sentence = sentence.replace(best, f"{best} or, without validation vertices, at the last")
    if any(run.is_command and run.figures.keys() & SCORES for run in runs):
        return f"{sentence.removesuffix('.')}, except that a command reports its own."
    return sentence


def evidence(row: Row) -> str:
    """Say why the row's first disturbed run was, and which trial that is if the others differ."""
    found = {trial: run.disturbances for trial, run in row.runs.items() if run.disturbed}
    trial, reasons = next(iter(found.items()))
    text = " ".join(f"{reason.rstrip('.')}." for reason in reasons)
    return (
        text
        if all(others == reasons for others in found.values())
        else f"Trial {trial + 1}: {text}"
    )


def disturbances(group: Group) -> Iterator[str]:
    """Give the evidence for each row that has a disturbed run, from the first such run."""
    for row in group.rows:
        if runs := {trial: run for trial, run in row.runs.items() if run.disturbed}:
            which = _which_trials(runs) if len(row.trials) > 1 else ""
            counts = listed(map(str, sorted(run.num_attempts for run in runs.values())), " or ")
            attempts = "1 attempt" if counts == "1" else f"{counts} attempts"
            where = f"{row.label} on {title(group.dataset)}{which}"
            yield f"Disturbed: {where}, after {attempts}. {evidence(row)}".rstrip()


def reuse(group: Group) -> Iterator[str]:
    """Name the reused rows, if the runs come from several sweeps."""
    num_sweeps = len({run.reused_from for run in group.runs()})
    if num_sweeps < 2:
        return
    labels = []
    for row in group.rows:
        if trials := [trial for trial, run in row.runs.items() if run.reused_from]:
            is_partly = len(trials) < len(row.runs)
            labels.append(row.label + _which_trials(trials) if is_partly else row.label)
    yield (
        f"The runs on {title(group.dataset)} come from {num_sweeps} sweeps, and so were measured "
        f"at different times. Reused from earlier sweeps: {listed(labels, '; ')}. "
        "--fresh measures all rows in turn."
    )


def single_trial(group: Group) -> Iterator[str]:
    is_compared = any(row.baseline not in (row, None) for row in group.rows)
    if is_compared and group.runs() and all(len(row.trials) == 1 for row in group.rows):
        yield (
            "One trial: differences in time or accuracy may be chance. "
            f"Run with --trials {FIRST_TRIALS} for intervals."
        )


def validation(group: Group) -> Iterator[str]:
    samples = {row.label: row.sample(group.column(VALIDATION)) for row in group.rows}
    if scores := [
        f"{label} {sample.text(4)}" for label, sample in samples.items() if sample.values
    ]:
        name = METRICS[group.headline].title
        yield f"Validation {name} on {title(group.dataset)}: {', '.join(scores)}."


def target(group: Group) -> Iterator[str]:
    if group.target:
        (score, label), metric = group.target, METRICS[group.headline]
        is_share = metric.higher_is_better and score >= 0
        margin = f"{TARGET_SHARE:.0%} of" if is_share else f"{1 - TARGET_SHARE:.0%} worse than"
        yield (
            f"The target is a validation {metric.title} of {metric.text(score)} for all rows: "
            f"{margin} the best of {label}. The time to it includes the first epochs, "
            "but neither set-up nor evaluation."
        )


def missed_target(row: Row) -> str:
    """Say that the row's runs did not reach the table's target. It is empty if they all did."""
    runs = row.runs.values()
    missed = sum(bool(run.curve) and "seconds_to_target" not in run.figures for run in runs)
    if 0 < missed < len(runs):
        return f"not reached in {missed} of {len(runs)}"
    return "not reached" if missed else ""


def auto_choices(group: Group) -> Iterator[str]:
    for row in group.rows:
        if chosen := Counter(run.choice for run in row.runs.values() if run.choice):
            counted = (
                f"{choice} ({count} of {chosen.total()})" for choice, count in chosen.items()
            )
            subject = "auto" if row.label == "auto" else f"In {row.label}, auto"
            yield f"{subject} chose {listed(counted if len(chosen) > 1 else chosen, '; ')}."


def faster_link_rates(group: Group) -> Iterator[str]:
    """In a sweep over link rates, say at which rates each method beats the baseline."""
    if {axis for row in group.rows for axis in row.point} != {"link"}:
        return
    rates: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in group.rows:
        baseline = row.baseline
        if baseline is None or baseline is row or row.obstacle:
            continue
        if speedup := row.paired(baseline, TOTAL_TIME):
            finding = "faster" if speedup.estimate > 1 else "slower"
            if row.is_disturbed or baseline.is_disturbed or not speedup.shows_difference:
                finding = "inconclusive"
            rates[row.series][finding].append(describe_value("link", row.point["link"]))
    for series, found in rates.items():
        findings = "; ".join(f"{finding} at {listed(links)}" for finding, links in found.items())
        yield f"{series} against {group.rows[0].series}: {findings}."


def caveats(group: Group) -> Iterator[str]:
    yield from reuse(group)
    commits = sorted({run.environment.commit or "unknown" for run in group.runs()})
    if len(commits) > 1:
        yield f"Runs come from {len(commits)} versions of the code: {listed(commits)}."
    cores = defaultdict(list)
    for row in group.rows:
        if row.first:
            cores[row.first.code.get("core", "not recorded")[:12]].append(row.label)
    if len(cores) > 1:
        versions = "; ".join(f"{listed(labels)} ({core})" for core, labels in cores.items())
        differs = "may differ" if len(cores) == 2 and "not recorded" in cores else "differs"
        yield f"The code that all methods share {differs} between rows: {versions}."
    if group.source.kind == "runs":
        known = [(row.label, row.first) for row in group.rows if row.first]
        for position, (label, run) in enumerate(known):
            if others := [name for name, other in known[:position] if differ_in_data(run, other)]:
                yield f"{label} was trained on other data than {listed(others, '; ')}."
    warned = defaultdict(list)
    for row in group.rows:
        for warning in (text for run in row.runs.values() for text in run.warnings):
            warned[warning].append(row.label)
    for warning, labels in warned.items():
        yield f"Warning for {listed(labels, '; ')} on {title(group.dataset)}: {warning}"
    for row in group.rows:
        if row.obstacle and row.baseline:
            pair = f"{row.label} is not compared with {row.baseline.label}"
            yield f"{pair}: they differ in {row.obstacle}."
        trials = defaultdict(list)
        for trial, run in row.trials.items():
            if run.problem is not None:
                trials[run.problem].append(str(trial + 1))
        for problem, numbers in trials.items():
            which = f" (trial {listed(numbers)})" if len(row.trials) > 1 else ""
            yield f"No result for {row.label} on {title(group.dataset)}{which}: {problem}"


def _which_trials(trials: Collection[int]) -> str:
    noun = "trials" if len(trials) > 1 else "trial"
    return f" ({noun} {listed(str(trial + 1) for trial in trials)})"


def _shape(workers: Sequence[int]) -> str:
    counts = str(workers[0]) if len(set(workers)) == 1 else f"({' + '.join(map(str, workers))})"
    return f"{len(workers)} x {counts}"


def one_line(text: str) -> str:
    """Replace control characters, which could break a table's lines or steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
