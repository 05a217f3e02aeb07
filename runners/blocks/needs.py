"""Which rows each layer needs over the whole cluster, and which of them must cross servers."""

from itertools import accumulate

import numpy as np

from runners.blocks.layout import holders_among
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import Dataset
from runners.graph.copies import choose_copies
from runners.graph.cover import Crossings, crossings_into
from runners.graph.csr import Ids, as_ids, where
from runners.graph.partition import NO_OWNER


class Needs:
    """A layer with `hop` layers above it computes the vertices within `hop` of the targets.

    The targets are the training vertices, or with `every_row` all vertices. With a `fetch_cost`,
    a server also computes those of the others' rows that are cheaper than their fetches.
    """

    def __init__(
        self,
        dataset: Dataset,
        server_of: Ids,
        num_layers: int,
        every_row: bool,
        fetch_cost: int | None = None,
    ) -> None:
        self._num_layers, self._fetch_cost = num_layers, fetch_cost
        self._dataset, self._server_of = dataset, server_of
        view = dataset.train
        targets = where(view.owners != NO_OWNER if every_row else dataset.split == TRAIN)
        self.distances = view.derived(
            "distances", targets, num_layers, lambda: view.graph.distances(targets, num_layers)
        )
        self.last_hop = int(self.distances[self.distances <= num_layers].max())
        """Layers this far from the top, or farther, all have the same rows."""
        self._key = [dataset.prepared.train_owners, np.bincount(server_of).tolist(), every_row]
        if fetch_cost:
            self.last_hop = num_layers
            self._key += [num_layers, fetch_cost]

    def rows(self, hop: int, server: int) -> Ids:
        needed = where(self.distances <= hop)
        return as_ids(needed[self._server_of[self._dataset.train.owners[needed]] == server])

    def copies(self, hop: int, server: int) -> Ids:
        """Return the others' vertices that `server` computes in a layer, and in all below it."""
        if not (self._fetch_cost and hop):
            return self._server_of[:0]
        view, cache, cost = self._dataset.train, self._dataset.cache, self._fetch_cost

        def build() -> dict[str, np.ndarray]:
            outputs = [self.rows(layer, server) for layer in range(self._num_layers)]
            graph, servers = view.graph.simple(), self._server_of[view.owners]
            chosen = choose_copies(graph, servers, server, outputs, cost)
            nested = accumulate(chosen, np.union1d)  # Even if the cut ran out of capacity.
            return {str(layer): copies for layer, copies in enumerate(nested, 1)}

        return cache.open(cache.entry("copies", [self._key, server], build))[str(hop)]

    def computed(self, hop: int, server: int) -> Ids:
        """Return all the rows that `server` computes in a layer."""
        return np.concatenate([self.rows(hop, server), self.copies(hop, server)])

    def holders(self, hop: int, server: int) -> Ids:
        """Return the rank from which `server` takes each of a layer's input rows."""
        holders = self._dataset.train.owners
        copies = self.copies(hop + 1, server)
        if len(copies):
            ranks = where(self._server_of == server).tolist()
            holders = holders.copy()
            holders[copies] = holders_among(copies, holders[copies], range(ranks[0], ranks[-1] + 1))
        return holders

    def crossings(self, hop: int, first_server: int = 0) -> Crossings:
        """Return the rows that cross between servers in a layer, cached on disk.

        Processes that share a cache share the work if each has another `first_server`.
        """
        servers = np.roll(np.arange(self._server_of[-1] + 1), -first_server).tolist()
        return Crossings.joined([self._into(server, min(hop, self.last_hop)) for server in servers])

    def _into(self, server: int, hop: int) -> Crossings:
        view, cache = self._dataset.train, self._dataset.cache

        def build() -> dict[str, np.ndarray]:
            holders, rows = self.holders(hop, server), self.computed(hop, server)
            copies = self.copies(hop, server)
            return vars(crossings_into(view.graph, holders, self._server_of, rows, copies))

        return Crossings(**cache.open(cache.entry("cover", [self._key, server, hop], build)))
