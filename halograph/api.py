"""Planning, training and predicting from Python. None of it imports torch."""

import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ae.hosts.config import Config, load_config, parse_config
from halograph.actions import single_runs
from halograph.actions.callback import EpochCallback
from halograph.actions.chosen_settings import chosen_spec
from halograph.actions.class_source import settings_for, settings_for_function
from launcher.base.errors import LaunchError
from runners.base.errors import UserError, describe_os_error
from runners.base.files import atomic_writer, file_crc32
from runners.base.places import cache_folder
from runners.formats.predictions_file import read_predictions
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.methods.halo.interface import HaloMethod
from runners.settings.spec import RunSpec
from runners.settings.tasks import CLASSES, EDGES, NUMBERS, TASKS, LabelKind
from runners.settings.user_functions import FUNCTION_SETTINGS

if TYPE_CHECKING:
    from pandas import DataFrame

PathLike = str | os.PathLike[str]


class HalographError(Exception):
    """Bad input, or a run that failed. The message names the cause and the fix."""


@contextmanager
def _public_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, LaunchError) as error:
        raise HalographError(str(error)) from None
    except OSError as error:
        raise HalographError(f"{describe_os_error(error)}.") from None


class Graph:
    """A graph in memory: PyG's `Data` or `HeteroData`, a `DGLGraph`, a scipy matrix, or edges.

    The other arguments are arrays or tensors, and replace the graph's own. `train`, `val` and
    `test` are masks or ids. It is checked and copied to the cache at once, at `path`.
    """

    def __init__(
        self,
        edges: Any,
        *,
        features: Any = None,
        labels: Any = None,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        weights: Any = None,
    ) -> None:
        from runners.datasets.in_memory import SavedGraph  # Imports scipy and the kernels.

        with _public_errors():
            self._saved = SavedGraph(
                edges,
                cache_folder(None) / "graphs",
                features=features,
                labels=labels,
                train=train,
                val=val,
                test=test,
                weights=weights,
            )
        self.path: Path = self._saved.first


class Cluster:
    """`servers` emulated servers on this machine, or else real `hosts`.

    `workers` is per server, and `link` a rate such as "100mbit". Any other key of `configs.py`
    may be given by name.
    """

    def __init__(
        self,
        servers: int | None = None,
        workers: int | None = None,
        link: str | None = None,
        *,
        hosts: Sequence[str | Mapping[str, Any]] | None = None,
        **keys: Any,
    ) -> None:
        if hosts is not None and servers is not None:
            raise HalographError("Give either `servers`, for the sandbox, or `hosts`.")
        if hosts is None:
            hosts = ["sandbox"] * (1 if servers is None else servers)
            workers = 1 if workers is None else workers
        with _public_errors():
            values = {"hosts": hosts, "gpus_per_server": workers, "link": link} | keys
            self._config: Config = parse_config(values, Path.cwd())

    @classmethod
    def from_config(cls, path: PathLike = "configs.py") -> "Cluster":
        cluster = cls()
        with _public_errors():
            cluster._config = load_config(Path(path))
        return cluster


@dataclass(frozen=True)
class Run:
    """The folder of a finished training or prediction. Rows are in the input's vertex order."""

    folder: PathLike

    @property
    def result(self) -> dict[str, Any]:
        """The content of `result.json`."""
        with _public_errors():
            return read_record(self._files.result).model_dump()

    def predictions(self) -> "DataFrame":
        """Read `predictions.csv`. Ids and classes are text, exactly as the input wrote them.

        A regression's targets and predictions are numbers, with NaN for an unknown target.
        """
        return read_predictions(self._undamaged(self._files.predictions), self._labels == CLASSES)

    def logits(self) -> NDArray[np.floating[Any]]:
        if self._labels == EDGES:
            raise HalographError("A model of links has no logits per vertex. Call embeddings().")
        return np.load(self._undamaged(self._files.logits))  # type: ignore[no-any-return]

    def embeddings(self) -> NDArray[np.floating[Any]]:
        """Return a link run's outputs, or what `predict(..., embeddings=True)` wrote."""
        return np.load(self._undamaged(self._files.embeddings))  # type: ignore[no-any-return]

    @property
    def _files(self) -> RunFiles:
        return RunFiles(Path(self.folder))

    @property
    def _labels(self) -> LabelKind:
        return _label_kind(self.result["spec"]["task"] if self._files.result.exists() else None)

    def _undamaged(self, path: Path) -> Path:
        if not path.exists():
            raise HalographError(f"There is no {path}. halograph.predict writes it for a run.")
        written = self.result["checksums"].get(path.name) if self._files.result.exists() else None
        # The table has no checksum, because people sort it and add columns.
        has_zeros = path == self._files.predictions and b"\0" in path.read_bytes()
        if has_zeros or (written is not None and written != file_crc32(path)):
            raise HalographError(f"{path} is damaged. halograph.predict writes it anew for a run.")
        return path


def plan(
    graph: Graph | PathLike | None = None, cluster: Cluster | None = None, **settings: Any
) -> "DataFrame":
    """Return each method's predicted traffic, memory and epoch time, as `halograph plan` does.

    `attrs["reason"]` says why `auto` would take the row that is `chosen`.
    """
    import pandas as pd

    config = (cluster or Cluster())._config
    with _public_errors():
        made, _ = single_runs.plan(config, _spec(config, graph, settings))
    frame = pd.DataFrame(
        {
            "method": forecast.settings["method"],
            "settings": forecast.settings,
            "exact": forecast.is_exact,
            "inter_server_bytes": forecast.inter_server_bytes,
            "replication": forecast.replication,
            "memory_bytes": max(forecast.memory_bytes),
            "fits": forecast.fits,
            "epoch_seconds": forecast.epoch_seconds,
            "chosen": forecast == made.chosen,
        }
        for forecast in made.forecasts
    )
    frame.attrs["reason"] = made.reason
    return frame


def train(
    graph: Graph | PathLike | None = None,
    cluster: Cluster | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **settings: Any,
) -> Run:
    """Train one model. `graph` may also be a dataset's name or path.

    `settings` are the flags of `halograph train`, with underscores. `nodes`, `edges` and
    `features` name files in place of `graph`. `model` and `method` may be classes; `model`, `loss`,
    `metric` and `optimizer` functions; and `init_from` a `Run` or a state dict.

    `on_epoch` is called here with each epoch's figures, and ends the run by returning True.
    """
    config = (cluster or Cluster())._config
    with _public_errors():
        spec = _spec(config, graph, settings)
        if not (on_epoch is None or callable(on_epoch)):
            raise UserError("`on_epoch` takes a function, which gets each epoch's figures.")
        callback = None if on_epoch is None else EpochCallback(on_epoch)
        outcome = single_runs.train(config, spec, _path(out), resume=resume, on_epoch=callback)
    if callback and callback.error:
        raise callback.error
    with _public_errors():
        return _finished(outcome)


def predict(
    run: Run | PathLike,
    graph: Graph | PathLike | None = None,
    cluster: Cluster | None = None,
    *,
    out: PathLike | None = None,
    embeddings: bool = False,
    pairs: PathLike | None = None,
    top_k: int | None = None,
    users: PathLike | None = None,
    **settings: Any,
) -> Run:
    """Apply a trained run to `graph`, or else to its own. `settings` say how to read the graph.

    A model of links scores the file of `pairs`, or finds the `top_k` new neighbours of each vertex,
    or of those in the file of `users`.
    """
    folder = Path(run.folder if isinstance(run, Run) else run)
    with _public_errors():
        if not isinstance(pairs, str | os.PathLike | None):
            raise UserError("`pairs` takes a file. Save them as CSV, under `source` and `target`.")
        if not isinstance(users, str | os.PathLike | None):
            raise UserError("`users` takes a file. Save their ids, one a line.")
        result = RunFiles(folder.parent if folder.is_file() else folder).result
        record = read_record(result) if result.exists() else None
        config = (cluster or Cluster())._config
        settings = _plain(settings) | _graph_of_run(graph, record)
        outcome = single_runs.predict(
            config, folder, settings, _path(out), embeddings, _path(pairs), top_k, _path(users)
        )
        return _finished(outcome)


def load_results(logs: Run | PathLike = "Logs") -> "DataFrame":
    """Return a row per run under `logs`: a logs folder, one sweep, or one run."""
    from ae.results.frames import results_frame

    with _public_errors():
        return results_frame(Path(logs.folder if isinstance(logs, Run) else logs))


def import_dgl() -> Any:
    """Return the module `dgl`, which does not import by itself under a current torch."""
    from runners.datasets import dgl_import

    with _public_errors():
        return dgl_import.import_dgl()


def _spec(config: Config, graph: Graph | PathLike | None, settings: dict[str, Any]) -> RunSpec:
    for kind in ("model", "method"):
        given = settings.get(kind)
        is_function = kind == "model" and getattr(given, "__name__", "").isidentifier()
        if isinstance(given, type) or (is_function and isinstance(given, FunctionType)):
            settings = settings | settings_for(given, kind)
        elif callable(given) or isinstance(given, HaloMethod):
            other = " A function with a name that returns one will do too." * (kind == "model")
            raise UserError(
                f"Pass the {kind}'s class, not an instance: each worker builds one.{other}"
            )
    for kind in FUNCTION_SETTINGS:
        if callable(given := settings.get(kind)):
            settings = settings | settings_for_function(given, kind)
    if isinstance(given := settings.get("init_from"), Run | Mapping):
        path = given.folder if isinstance(given, Run) else _saved_state_dict(given)
        settings = settings | {"init_from": path}
    dataset = _dataset(graph, settings.get("task"), _needs_bare_edges(settings))
    return chosen_spec(config, _plain(settings) | dataset)


def _saved_state_dict(state: Mapping[str, Any]) -> Path:
    """Return a file in the cache that is named by its content."""
    torch = sys.modules.get("torch")  # Whoever has a state dict has imported it already.
    if torch is None or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise UserError("`init_from` takes tensors by their names, as from model.state_dict().")
    content = io.BytesIO()
    torch.save({name: value.detach().cpu() for name, value in state.items()}, content)
    name = hashlib.sha256(content.getbuffer()).hexdigest()[:20]
    path = cache_folder(None) / "weights" / f"{name}.pt"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.write(content.getbuffer())
    return path


def _needs_bare_edges(settings: dict[str, Any]) -> bool:
    """Whether a run leaves out the `edge_attr` and `edge_type` of a `Data`."""
    names_weights = str(settings.get("weight_column")).casefold() != "none"
    has_no_features = str(settings.get("edge_feature_columns") or "").casefold() == "none"
    return names_weights or has_no_features or _label_kind(settings.get("task")) == EDGES


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}


def _dataset(graph: Any, task: Any, is_bare: bool) -> dict[str, str]:
    """Return the setting that names the graph, saving it to the cache first if it is in memory."""
    if graph is None:
        return {}
    if isinstance(graph, str | os.PathLike):
        return {"dataset": os.fspath(graph)}
    if not isinstance(graph, Graph):
        graph = Graph(graph)
    return {"dataset": str(graph._saved.path(is_bare, _label_kind(task) == NUMBERS))}


def _graph_of_run(graph: Any, record: RunRecord | None) -> dict[str, str]:
    """Return the setting that names a graph for the model of `record`."""
    is_bare = not (record and "schema" in record.dataset)
    return _dataset(graph, record and record.spec.get("task"), is_bare)


def _label_kind(task: Any) -> LabelKind:
    """`task` may be unset, or a mistake that the settings will report."""
    return TASKS[task].labels if str(task) in TASKS else CLASSES


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _finished(outcome: single_runs.RunOutcome) -> Run:
    if outcome.error is not None:
        raise UserError(outcome.error)
    return Run(outcome.folder)
