"""Zeroed bytes in a stored file give the right content or a clear error, never other numbers."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.alone import make_trainer
from support.logs import made_up

import halograph
from ae.results.manifest import find_sweeps
from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets.prepare import prepare
from runners.formats.checkpoint_file import read_checkpoint, write_checkpoint
from runners.formats.records import RunFiles, read_record
from runners.formats.weights_file import read_weights
from runners.settings.spec import make_spec

STORED = Path(__file__).parents[3] / "e2e/stored/format-1"


def zeroings(path, step=None):
    """Damages the file at one place after another, or else in its middle, and then restores it."""
    content = path.read_bytes()
    for start in range(0, len(content), step) if step else [len(content) // 2]:
        size = min(16, len(content) - start)
        if any(content[start : start + size]):
            path.write_bytes(content[:start] + bytes(size) + content[start + size :])
            yield
    path.write_bytes(content)


def test_every_damaged_file_of_the_cache_is_rebuilt(tmp_path, small_graph, capsys):
    spec = make_spec(dataset=str(small_graph), inductive=True, method="flx")
    data = prepare(spec, [2], Cache(tmp_path))
    files = {path: path.read_bytes() for path in tmp_path.glob("prepared/*/*")}
    assert len(files) > 15
    for path, content in files.items():
        for _ in zeroings(path, step=len(content) // 2 + 1):
            capsys.readouterr()
            assert prepare(spec, [2], Cache(tmp_path)) == data
            assert path.read_bytes() == content, path
            assert "is damaged: building it again" in capsys.readouterr().out


def test_a_rank_refuses_a_damaged_copy_and_removes_it(tmp_path):
    name = Cache(tmp_path).entry("numbers", 0, lambda: {"x": np.arange(1.0, 999)})
    next(zeroings(tmp_path / name / "x.npy"))
    with pytest.raises(UserError, match="or is damaged"):
        Cache(tmp_path).open(name)
    assert not (tmp_path / name).exists()


def test_a_damaged_order_or_count_of_the_planner_changes_no_loss(
    tmp_path, small_graph, monkeypatch
):
    monkeypatch.setenv("HALOGRAPH_CACHE", str(tmp_path))
    monkeypatch.setattr("runners.blocks.layout._MIN_CLUSTERED", 1)
    monkeypatch.setattr("runners.datasets.loaded._MIN_EDGES_TO_KEEP", 0)

    def run():
        trainer = make_trainer(tmp_path, dataset=str(small_graph))
        return next(trainer.steps(0)).item(), trainer.record.plan["chosen"]

    expected = run()
    paths = [
        path
        for kind in ("order", "counts", "distances")
        for path in tmp_path.glob(f"*/{kind}-*/*.npy")
    ]
    assert len({path.stem for path in paths}) == 3
    for path in paths:
        path.write_bytes(path.read_bytes()[:130].ljust(path.stat().st_size, b"\0"))
    assert run() == expected


def test_a_damaged_model_of_format_1_is_named_or_loads_as_it_was(tmp_path):
    path = Path(shutil.copy(STORED / "own-model/model.pt", tmp_path))
    expected, num_refused = torch.load(io.BytesIO(read_weights(path))), 0
    for _ in zeroings(path, step=16):
        try:
            loaded = torch.load(io.BytesIO(read_weights(path)))
        except UserError as error:
            assert f"{path} is damaged" in str(error)
            num_refused += 1
        except RuntimeError:  # torch's own check of the archive, which `predict` reports.
            continue
        else:
            torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
    assert num_refused > 100


def test_a_damaged_checkpoint_is_passed_over(tmp_path):
    path, identity = tmp_path / "epoch.pt", {"method": "flx"}
    write_checkpoint(path, identity, bytes(range(1, 256)))
    assert {read_checkpoint(path, identity) for _ in zeroings(path, step=7)} == {None}


def test_damaged_outputs_are_named(tmp_path):
    files, run = RunFiles(tmp_path), halograph.Run(tmp_path)
    for path in (files.logits, files.embeddings):
        np.save(path, np.full((50, 3), 0.3))
    files.predictions.write_text("id,split,label,prediction,confidence\n" + "7,test,a,a,0.5\n" * 50)
    made_up().model_copy(update={"checksums": files.checksums()}).write(files.result)
    for name in ("logits", "embeddings", "predictions"):
        for _ in zeroings(getattr(files, name)):
            with pytest.raises(halograph.HalographError, match=rf"{name}\.\w+ is damaged"):
                getattr(run, name)()
        assert len(getattr(run, name)()) == 50


def test_a_damaged_record_or_manifest_is_named(tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    path = next(sweep.rglob("result.json"))
    for _ in zeroings(path, step=97):
        with pytest.raises(UserError, match="json is damaged"):
            read_record(path)
    for _ in zeroings(sweep / "sweep.json", step=97):
        problems = []
        assert not list(find_sweeps(tmp_path, problems))
        assert "sweep.json is damaged" in problems[0]
