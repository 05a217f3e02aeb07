"""The tags with which a setting declares what it affects. Every list of settings follows them."""

from enum import Flag, auto


class Affects(Flag):
    """Each setting has one or more of these, joined with `|`."""

    # Each of these changes the result, so the setting is part of the key by which a finished run
    # is recognised, and must match for a checkpoint to be resumed.
    RESULT = auto()
    """The result, in none of the particular ways below."""
    DATA = auto()
    """The data that is prepared and sent to the hosts."""
    COLUMNS = auto()
    """Which columns of the data are read. A prediction may choose others than its run did."""
    PARTITION = auto()
    """Which worker owns a vertex. The setting reaches cache keys through `rules.placement`."""
    WORK = auto()
    """The rows and edges that the planner counts on a given partition, and caches."""
    MODEL = auto()
    """What the trained weights compute, so a prediction takes the setting from its run."""
    STOPPING = auto()
    """Only when training stops, so it alone may differ when a checkpoint is resumed."""
    METHOD = auto()
    """Only the methods whose rules name it. The others refuse it."""

    # These leave the result as it is.
    SOURCE = auto()
    """Where the data is found. Keys hold the data's content instead."""
    SPEED = auto()
    """Only the times, so a sweep repeats a run, and a report keeps runs apart, if it differs."""
    HARDWARE = auto()
    """What the run computes on, which a prediction may choose too."""
    FILES = auto()
    """Only which files are written on the way, or when the run is given up."""


NOT_THE_RESULT = Affects.SOURCE | Affects.SPEED | Affects.HARDWARE | Affects.FILES
