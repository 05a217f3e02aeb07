"""Tells the user how the columns were encoded, and where a table is unlike that of its run."""

from collections.abc import Iterator

from runners.datasets.base.columns import listing, shown
from runners.datasets.encoding.apply import Surprises
from runners.datasets.encoding.fit import LeftOut
from runners.formats.encoding import Date, Encoding, Number, Words


def notes_on(encoding: Encoding, surprises: Surprises, left_out: LeftOut) -> Iterator[str]:
    columns = encoding.columns
    if scaled := [c.name for c in columns if isinstance(c, Number) and c.is_scaled()]:
        yield f"Numbers, standardised: {listing(scaled)}."
    for kind, title in (("category", "Categories"), ("list", "Lists")):
        sizes = {
            column.name: len(column.values) + column.has_other
            for column in columns
            if isinstance(column, Words) and column.kind == kind
        }
        if sizes:
            yield f"{title}, encoded as a feature for each value: {_counted(sizes)}."
    if dates := [column.name for column in columns if isinstance(column, Date)]:
        yield f"Dates, encoded as the time and its place in the year and week: {listing(dates)}."
    if gaps := {name: n for name, n in surprises.gaps.items() if name not in surprises.guessed}:
        yield f"Gaps, filled with the training's mean: {_counted(gaps)}."
    if surprises.unseen:
        unseen = _counted(surprises.unseen)
        yield f"Vertices with a value that was rare or unseen in training: {unseen}."
    for reason, names in left_out.items():
        yield f"Left out, as {reason}: {listing(names)}."


def warnings_about(encoding: Encoding, surprises: Surprises, num_vertices: int) -> Iterator[str]:
    """Yield warnings for a prediction whose table is unlike that of its run."""
    if surprises.guessed:
        yield (
            f"The run stored no means, so gaps in {listing(surprises.guessed)} get this table's. "
            "Train it again to use those of its training vertices."
        )
    unmet = {
        column.name
        for column in encoding.columns
        if surprises.gaps.get(column.name) == num_vertices
        or (column.kind == "category" and surprises.unseen.get(column.name) == num_vertices)
    }
    if unmet:
        yield (
            f"No vertex has a value that the model knows in {listing(sorted(unmet))}. "
            "Check that it is filled in and spelled as in training."
        )


def _counted(counts: dict[str, int]) -> str:
    return listing(list(counts), lambda name: f"{shown(name)} ({counts[name]:,})")
