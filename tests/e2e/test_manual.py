"""The examples in the docs, run as they are printed."""

import csv
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
from support.shell import ROOT

NOTEBOOK = """
import json, os, sys
os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = os.getcwd()
from jupyter_client.manager import run_kernel
with run_kernel(startup_timeout=120) as kernel:
    for cell in json.loads(sys.argv[1]):
        assert kernel.execute_interactive(cell)["content"]["status"] == "ok"
"""


def examples(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def python_example(page):
    return examples((ROOT / "docs" / page).read_text(), "python")[0]


def predictions(folder):
    with (folder / "predictions.csv").open() as file:
        return {row["id"]: row["prediction"] for row in csv.DictReader(file)}


def follow(shell, title):
    sections = (ROOT / "docs/tutorial.md").read_text().split("\n## ")[1:]
    tutorials = dict(section.split("\n", 1) for section in sections)
    assert len(tutorials) == 4, "Each tutorial needs a test."
    command = f'halograph() {{ "{sys.executable}" -P -m halograph "$@"; }}\n'
    script = command + "".join(examples(tutorials[title], "sh"))
    return shell.start("sh", "-ec", script).succeeds().output


def test_the_tutorial_of_regression_prices_a_house(shell):
    assert "training mean" in follow(shell, "Predict numbers")
    assert float(predictions(shell.folder / "prices")["h10"]) == pytest.approx(360_000, rel=0.1)


def test_the_tutorial_of_links_suggests_products_of_ones_department(shell):
    output = follow(shell, "Recommend")
    assert "popularity" in output and "no better" not in output
    suggested, for_one, scored = (
        pd.read_csv(shell.folder / name / "predictions.csv")
        for name in ("suggested", "for-u7", "scored")
    )
    assert len(suggested) == 10 * 200
    departments = suggested[["source", "target"]].map(lambda name: name[-1])
    assert (departments.source == departments.target).mean() > 0.9
    assert for_one.target.tolist() == suggested.target[suggested.source == "u7"].tolist()
    assert scored.score[0] > scored.score[1]


def test_the_tutorial_leads_from_two_files_to_predictions(shell):
    follow(shell, "Classify vertices")
    first, second = (predictions(shell.folder / name) for name in ("first", "second"))
    assert (first["005"], first["010"], second["011"]) == ("theory", "systems", "theory")


def test_the_tutorial_of_typed_graphs_finds_what_other_tables_say_of_an_order(shell):
    assert "Split, by time: 180 train, 60 val, 60 test" in follow(shell, "Use several tables")
    assert json.loads((shell.folder / "model/result.json").read_text())["test_accuracy"] > 0.9
    found = predictions(shell.folder / "later")
    assert (len(found), found["new1"], found["new2"]) == (302, "yes", "no")


def test_the_python_page_works_as_a_script_without_torch(shell):
    checks = """
import sys
assert "torch" not in sys.modules
assert run.result["test_accuracy"] > 0.5 and list(run.predictions().id[:2]) == ["0", "1"]
assert len(halograph.load_results(run)) == 1
try:
    halograph.train(graph, n_epoch=3)
except halograph.HalographError as error:
    print(error)
"""
    (shell.folder / "script.py").write_text(python_example("python.md") + checks)
    output = shell.start(sys.executable, "script.py").succeeds().output
    assert "(500, 64)" in output
    assert "Did you mean 'n_epochs'" in output
    trained, applied = (next(shell.folder.glob(f"Logs/{kind}-*")) for kind in ("train", "predict"))
    np.testing.assert_allclose(
        np.load(applied / "logits.npy"), np.load(trained / "logits.npy"), atol=1e-4
    )


def test_the_example_model_works_as_a_class_in_a_notebook(shell, small_graph):
    use = f"""
import halograph, torch
run = halograph.train({str(small_graph)!r}, model=Net, n_epochs=3)
Net(20, 3).load_state_dict(torch.load(run.folder / "model.pt"))
"""
    cells = [python_example("models.md"), use, "print(len(run.predictions()), 'predictions')"]
    output = shell.start(sys.executable, "-c", NOTEBOOK, json.dumps(cells)).succeeds().output
    assert "300 predictions" in output


def test_the_method_of_the_manual_trains_from_python(shell, small_graph):
    use = f"""
run = halograph.train({str(small_graph)!r}, halograph.Cluster(2), method=HalfPrecision, n_epochs=3)
full_batch = run.result["plan"]["chosen"]["inter_server_bytes"]
assert run.result["inter_server_bytes"][-1] < full_batch
assert run.result["approximate"] and run.result["loss"][-1] < run.result["loss"][0]
"""
    (shell.folder / "script.py").write_text(python_example("methods.md") + use)
    shell.start(sys.executable, "script.py").succeeds()
