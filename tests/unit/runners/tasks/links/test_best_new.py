"""`predict --top-k` holds a block of results, and knows the edges that a source keeps apart."""

import tracemalloc

import numpy as np
from support.alone import evaluated, make_trainer

from runners.datasets.base.raw import RawGraph
from runners.datasets.links.splitting import SplitRecipe, split_edges
from runners.formats.records import RunFiles
from runners.tasks.links import best_new


def test_memory_does_not_grow_with_the_output(tmp_path, small_graph, monkeypatch):
    monkeypatch.setattr(best_new, "_RESULTS_AT_ONCE", 600)
    evaluator, rows = evaluated(make_trainer(tmp_path, dataset=str(small_graph), task="link"))
    peaks = []
    for count in (6, 60):
        tracemalloc.start()
        best_new.write_best_new(RunFiles(tmp_path), evaluator, rows, count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert RunFiles(tmp_path).predictions.read_text().count("\n") == 1 + 300 * count
    assert peaks[1] < 1.2 * peaks[0]


def test_pairs_that_a_source_keeps_apart_become_edges_once():
    apart = {"test_pairs": np.array([[1, 2], [0, 0]]), "test_negatives": np.array([[3], [0]])}
    raw = RawGraph(np.array([0, 1]), np.array([1, 2]), None, np.zeros(4), None, held_out=apart)
    graph, arrays = split_edges(raw, SplitRecipe(0, None, sides=1), "g")
    assert [graph.sources.tolist(), graph.targets.tolist()] == [[0, 1, 2], [1, 2, 0]]
    assert arrays["train_pairs"].shape[1] == 3
