"""Sharing a footprint out among the device, the host's memory and the disk."""

import platform
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.base.mapped import free_disk
from runners.base.units import format_bytes
from runners.blocks.counts import Grid
from runners.blocks.typed_edges import typed_bytes_per_edge
from runners.context import Context
from runners.formats.forecasts import Offloading, Place
from runners.kernels.streaming import MORE_SCRATCH, Offload
from runners.machine.limits import free_memory
from runners.machine.memory import USABLE_SHARE
from runners.models.base import Model
from runners.models.layered import LayeredModel
from runners.planning.footprint import Bytes, Footprint, of_evaluation

# With smaller chunks, threads or launches wait for each other. Larger ones only take memory.
_MOST_CHUNK_BYTES_ON_CPU, _MOST_CHUNK_BYTES_ON_GPU = 384 << 20, 2 << 30
_CHUNK_PER_MOVABLE_BYTE = 8  # With this much, one chunk holds a whole layer.
_FILLED_SHARE = 0.9  # Of the device's memory that is left for chunks and kept rows.
_RESIDENT_MATRICES, _RESIDENT_BYTES_PER_EDGE = 8, 8

Sizes = NDArray[np.int64]
"""Bytes for each worker."""


@dataclass(frozen=True)
class Room:
    """What each worker has beside its device. Workers with the same name share it."""

    is_gpu: bool
    machines: list[str]
    free_memory: list[float]
    disks: list[str]
    free_disk: list[float]

    @classmethod
    def measured(cls, context: Context) -> "Room":
        """Collective."""
        folder = scratch_folder(context)
        local = [
            context.topology.device.type != "cpu",
            platform.node(),
            USABLE_SHARE * free_memory(),
            f"{folder} on {platform.node()}",
            free_disk(folder),
        ]
        are_gpus, *others = map(list, zip(*context.topology.all_gather(local), strict=True))
        return cls(all(are_gpus), *others)

    @classmethod
    def unlimited(cls, is_gpu: bool, num_workers: int) -> "Room":
        """That of a described cluster, of which only the devices' memory is known."""
        names, free = [""] * num_workers, [np.inf] * num_workers
        return cls(is_gpu, names, free, names, free)

    def places(self) -> list[Place]:
        """Return where to offload unasked, the faster first. A CPU's memory is the host's."""
        return ["host", "disk"] if self.is_gpu else ["disk"]

    def shortage(self, host_bytes: Bytes, disk_bytes: Bytes) -> str | None:
        for what, names, needs, free, advice in (
            ("memory", self.machines, host_bytes, self.free_memory, "Use --offload disk."),
            ("disk", self.disks, disk_bytes, self.free_disk, MORE_SCRATCH),
        ):
            for name, has in dict(zip(names, free, strict=True)).items():
                if (need := needs[np.array(names) == name].sum()) > has:
                    where = "in" if what == "disk" else "on"
                    return (
                        f"needs about {format_bytes(need)} of {what} {where} {name}, which has "
                        f"{format_bytes(has)} free. {advice}"
                    )
        return None


def scratch_folder(context: Context) -> Path:
    given = context.spec.scratch
    return (Path(given).expanduser() if given else context.dataset.cache.root).absolute()


class Offloader:
    """Its plans come with the bytes that each device then holds."""

    def __init__(
        self,
        context: Context,
        model: Model,
        grid: Grid,
        budgets: Sizes,
        room: Room,
        scoring_bytes: int = 0,
    ) -> None:
        self._context, self._model, self._grid = context, model, grid
        self._budgets, self._room, self._scoring_bytes = budgets, room, scoring_bytes

    @cached_property
    def of_evaluation(self) -> Footprint:
        assert isinstance(self._model, LayeredModel)
        cluster = self._grid, self._room.is_gpu
        return of_evaluation(self._context, self._model, *cluster, self._scoring_bytes)

    def whole_run(self, footprint: Footprint, place: Place) -> tuple[Offloading, Sizes]:
        spec = self._context.spec
        if spec.device_memory:
            kept_share = 1.0
        elif spec.offload:  # Asked for though no limit is given, so it is meant to save memory.
            kept_share = 0
        else:
            kept_share = 1 if self._room.is_gpu else 0.5  # The files' pages need memory too.
        return shared_out(footprint, place, self._budgets, self._room, kept_share)

    def evaluation(self, beside: Sizes) -> tuple[Offloading, Sizes]:
        """Offload it to the first place with room, on devices that hold `beside` already."""
        given = self._context.spec.offload
        for place in [given] if given else self._room.places():
            left = self._budgets - beside
            offloading, memory = shared_out(self.of_evaluation, place, left, self._room, 0)
            if not offloading.shortage:
                break
        return offloading.model_copy(update={"is_for_evaluation": True}), beside + memory


def shared_out(
    footprint: Footprint, place: Place, budgets: Sizes, room: Room, kept_share: float
) -> tuple[Offloading, Sizes]:
    """Tables may stay on the device in `kept_share` of the memory that nothing else needs."""
    movable = footprint.arrays + footprint.tables
    host_bytes = footprint.in_host_memory + (movable if place == "host" else 0)
    fixed = footprint.weights + footprint.on_device + (0 if room.is_gpu else host_bytes)
    left = _FILLED_SHARE * np.maximum(budgets - fixed, 0)
    most = _MOST_CHUNK_BYTES_ON_GPU if room.is_gpu else _MOST_CHUNK_BYTES_ON_CPU
    useful = np.minimum(most, _CHUNK_PER_MOVABLE_BYTE * movable)
    chunk = np.maximum(np.minimum(left / 2, useful), footprint.least_chunk)
    keepable = movable if room.is_gpu else footprint.tables * (place == "disk")
    kept = np.minimum(kept_share * np.maximum(left - chunk, 0), keepable)
    disk_bytes = (movable - (0 if room.is_gpu else kept)) * (place == "disk")
    host_bytes = host_bytes * room.is_gpu
    offloading = Offloading(
        place=place,
        host_bytes=_integers(host_bytes),
        disk_bytes=_integers(disk_bytes),
        table_bytes=_integers(footprint.tables),
        chunk_bytes=_integers(chunk),
        kept_bytes=_integers(kept),
        shortage=room.shortage(host_bytes, disk_bytes),
    )
    return offloading, (fixed + chunk + kept).astype(np.int64)


def for_prediction(context: Context, model: Model, scoring_bytes: int) -> Offloading | None:
    """Return how to offload the outputs of all vertices, or None if they fit. Collective."""
    spec, topology = context.spec, context.topology
    if not isinstance(model, LayeredModel):
        return None
    weights = sum(weight.nbytes for weight in model.parameters())
    on_device = scoring_bytes if topology.device.type == "cpu" else 0
    local = [weights + on_device + _resident_bytes(context, model), context.memory_budget]
    needs, budgets = np.array(topology.all_gather(local)).T
    if not spec.offload and (needs <= budgets).all():
        return None
    grid, room = Grid(topology.workers), Room.measured(context)
    offloader = Offloader(context, model, grid, budgets, room, scoring_bytes)
    offloading, memory = offloader.evaluation(beside=np.full_like(budgets, weights))
    if offloading.shortage:
        raise UserError(f"Predicting layer by layer {offloading.shortage}")
    if spec.device_memory and memory.max() > spec.device_memory:
        raise UserError(
            f"Even layer by layer, predicting needs about {format_bytes(memory.max())} of "
            "memory on a worker. Use more servers, or give a larger --device-memory."
        )
    return offloading


def _resident_bytes(context: Context, model: LayeredModel) -> int:
    """Return an upper bound for computing this worker's outputs all at once."""
    view, hidden = context.dataset.evaluation_views[1], model.carried_width
    local = context.owned(view)
    num_edges = int(view.graph.degrees(local).sum())
    num_halo_rows = min(num_edges, view.graph.num_vertices - len(local))
    width = model.input_width + model.num_outputs
    numbers = len(local) * (2 * width + _RESIDENT_MATRICES * hidden) + 2 * num_halo_rows * hidden
    edge_bytes = _RESIDENT_BYTES_PER_EDGE + 2 * typed_bytes_per_edge(
        view, context.dtype.itemsize, False
    )
    return int(numbers * context.dtype.itemsize + edge_bytes * num_edges)


def new_offload(context: Context, offloading: Offloading) -> Offload:
    folder, rank = None, context.topology.rank
    if offloading.place == "disk":
        folder = scratch_folder(context)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot make the folder {folder}: {error.strerror}. Give --scratch another."
            ) from None
    sizes = offloading.table_bytes, offloading.chunk_bytes, offloading.kept_bytes
    return Offload(folder, context.topology.device, *(size[rank] for size in sizes))


def _integers(sizes: Any) -> list[int]:
    return [int(size) for size in sizes]
