"""The settings of one run. Each field is also a flag of `halograph train`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runners.errors import UserError, suggest
from runners.method_rules import METHOD_RULES, flag, settle_method_options

# These change how a run is carried out, but not what it computes. The data counts by content.
_OPERATIONAL = {"dataset", "dataset_path", "threads", "checkpoint_every"}


class RunSpec(BaseModel):
    """Build one with `make_spec`, which fills in the method's defaults and checks combinations."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dataset: str = Field(min_length=1, description="A dataset's name, or a file or folder.")
    dataset_path: str | None = Field(None, description="Folder of named datasets and downloads.")
    inductive: bool = Field(False, description="Train on the training vertices' subgraph only.")
    method: str = Field("full-batch", description=f"One of: {', '.join(METHOD_RULES)}.")

    model: Literal["graphsage", "gcn", "deepgcn"] = Field("graphsage", description="Model.")
    n_layers: int = Field(4, ge=1, le=4096, description="Convolutions plus linear layers.")
    n_linear: int = Field(1, ge=0, description="Linear layers at the end.")
    n_hidden: int = Field(64, ge=1, le=65536, description="Hidden width.")
    norm: Literal["layer", "batch", "none"] = Field("layer", description="Normalisation.")

    n_epochs: int = Field(100, ge=0, description="Epochs; 0 saves the initial weights.")
    lr: float = Field(0.01, ge=0, description="Adam's learning rate.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Dropout probability.")
    weight_decay: float = Field(0.0, ge=0, description="L2 penalty.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seed of weights, dropout, samples, splits.")
    dtype: Literal["float32", "float64", "bfloat16"] = Field(
        "float32", description="Type of the activations."
    )
    log_every: int = Field(10, ge=1, description="Epochs between progress lines and evaluations.")
    no_eval: bool = Field(False, description="Skip evaluation, logits and predictions.")
    threads: int | None = Field(
        None, ge=1, le=1024, description="Threads per worker [default: its share of the cores]."
    )
    checkpoint_every: int = Field(0, ge=0, description="Epochs between checkpoints; 0 for none.")

    flexible_hop: int | None = Field(
        None, ge=0, description="flx: hops to preload [default: the most that fit in memory]."
    )
    subgraph_hop: int | None = Field(
        None, ge=0, description="eas: hops beyond the server [default: 1]; saint: walk length."
    )
    fanout: int | None = Field(
        None, ge=-1, lt=2**31, description="Neighbours per vertex, -1 for all [cob: 25, eas: 15]."
    )
    sampler: Literal["sage", "saint", "cluster", "eas"] | None = Field(
        None, description="cob: the sampler [default: sage]."
    )
    epoch_iter: int | None = Field(None, ge=1, description="cob, eas: batches per epoch [1].")
    batch_size: int | None = Field(
        None, ge=1, description="cob, eas: most targets per server and batch."
    )
    resample_every: int | None = Field(
        None, ge=0, description="Epochs between samplings, 0 for once [cob: 1, eas: 0]."
    )

    @property
    def num_convs(self) -> int:
        return self.n_layers - self.n_linear

    def computation(self) -> dict[str, Any]:
        """The settings that shape the result. Unset options are left out, so that adding an
        option to a later release does not make earlier runs look different."""
        return self.model_dump(exclude=_OPERATIONAL, exclude_none=True)


def make_spec(**settings: Any) -> RunSpec:
    """Validate `settings` and fill in every default. A spec's own values give the same spec."""
    try:
        spec = RunSpec(**settings)
    except ValidationError as error:
        raise UserError(" ".join(_explain(dict(problem)) for problem in error.errors())) from None
    if spec.num_convs < 1:
        raise UserError(
            f"--n-layers {spec.n_layers} with --n-linear {spec.n_linear} leaves no convolution. "
            "--n-layers counts both kinds: raise it, or lower --n-linear."
        )
    if spec.model == "deepgcn" and spec.n_linear < 1:
        raise UserError("deepgcn ends in a linear layer: set --n-linear to 1 or more.")
    return spec.model_copy(update=settle_method_options(spec.model_dump()))


def _explain(problem: dict[str, Any]) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "missing":
        return f"{flag(name)} is required."
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {name!r}. {suggest(name, RunSpec.model_fields)}"
    return f"{flag(name)} {problem['input']!r} is not valid: {problem['msg'].lower()}."
