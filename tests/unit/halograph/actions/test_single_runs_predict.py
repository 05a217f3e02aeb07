"""Which settings a prediction takes from its run, and which the user may give."""

from unittest.mock import Mock

import pytest
from support.logs import made_up

import halograph
from halograph.actions import single_runs


@pytest.mark.parametrize(
    ("trained", "graph", "is_accepted"),
    [(None, "new", True), (2, None, True), (None, None, False), (1, "new", False)],
)
def test_sides_may_be_chosen_only_for_a_new_graph_if_the_run_left_them_open(
    tmp_path, monkeypatch, trained, graph, is_accepted
):
    record = made_up(sides=trained)
    record.dataset["num_features"] = 4
    record.write(tmp_path / "result.json")
    (tmp_path / "model.pt").touch()
    start = Mock(side_effect=InterruptedError("started"))
    monkeypatch.setattr(single_runs, "_start_run", start)
    with pytest.raises(halograph.HalographError, match="started" if is_accepted else "--sides"):
        halograph.predict(tmp_path, graph, sides=2)
    assert [call.args[2].sides for call in start.call_args_list] == ([2] if is_accepted else [])
