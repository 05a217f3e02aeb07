"""What the launching side hands to the processes that it starts, as JSON."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from runners.settings.spec import RunSpec

# To be set before a rank's imports. numpy's own thread pool would only compete with torch's. And
# torch's threads spin while they wait, which on a busy machine can slow an epoch a hundredfold.
THREAD_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


class TypedData(BaseModel):
    """The further folders of a typed graph."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    outline: str
    """The schema, the encoding, and what the user is told about the data."""
    edge_features: str
    edge_labels: str | None = None
    edge_split: str | None = None


class PreparedData(BaseModel):
    """A run's data, as folders relative to a cache. A folder's name is a key of its content."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: str
    features: tuple[str, ...]
    """Together these hold every row that the host needs."""
    encoding: str | None = None
    """How the columns of a table became the features."""
    split: str
    graph: str
    train_graph: str
    train_owners: str
    val_graph: str | None
    eval_owners: str | None
    typed: TypedData | None = None
    source: str = ""
    """A hash of the files and of the flags that say how they are read. Unlike the folders' names,
    it stays when a reader gets a new version."""
    is_stored_run: bool = False
    """Whether this is the data that the spec's `earlier_key` names."""
    has_filled_features: bool = False
    """Whether the graph has no features of its own, and so was given some."""
    warnings: tuple[str, ...] = ()
    """Warnings that the data may have been misread."""
    settled: dict[str, JsonValue] = Field(default_factory=dict)
    """The defaults that follow from this data. See `RunSpec.settled`."""

    def structure(self) -> list[str]:
        """Return every folder but the features. These are the same on all hosts."""
        others = {
            "features",
            "source",
            "is_stored_run",
            "has_filled_features",
            "warnings",
            "settled",
        }
        folders = self.model_dump(exclude=others, exclude_none=True)
        of_types = folders.pop("typed", {})
        return sorted({*folders.values(), *of_types.values()})


class Program(BaseModel):
    """Where a host has the files of a command row."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    folder: str
    """The launching machine's current folder, from which the command's relative paths start."""
    root: str = ""
    """What comes before each of that machine's paths on this host. Empty if it shares them."""


class Job(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    spec: RunSpec
    workers: tuple[int, ...] = ()
    """Workers per server, for preparing data. Ranks learn the grid from their environment."""
    cache: str | None = None
    data: PreparedData | None = None
    """Ranks prepare the data themselves when it is absent."""
    for_training: bool = True
    """False to prepare a graph for predictions, or to make them. They need no labels."""
    encoding: str | None = None
    """For preparing a graph: a file with the encoding of the trained or resumed run."""
    trained_on: str | None = None
    """For preparing a prediction of links: the `source` of the trained run's dataset."""
    pairs: str | None = None
    """The user's name for the file of pairs to score, of which rank 0 has a copy."""
    top_k: int | None = None
    users: str | None = None
    """Likewise for the file of the sources that `top_k` is for."""
    embeddings: bool = False
    """Whether predictions come with embeddings."""
    prepare_seconds: float = 0.0
    out: str = ""
    program: Program | None = None
    program_out: str = ""
    """The folder for a command's own files on this host."""
    resume: bool = False
    has_callback: bool = False
    """Whether the launcher answers each epoch's figures."""
    stall_timeout: float | None = None
    in_sandbox: bool = False
    """Whether all servers are the launcher's own machine."""
    environment: dict[str, JsonValue] = Field(default_factory=dict)
    """What only the launching side knows, for the record: hosts, link rate, commit."""
