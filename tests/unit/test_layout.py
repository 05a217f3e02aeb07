"""Every folder states its job, and every unit test has its place."""

import ast

import pytest
from support.shell import ROOT

PACKAGES = [ROOT / name for name in ("halograph", "ae", "launcher", "runners")]
FOLDERS = [path.parent for package in PACKAGES for path in package.rglob("__init__.py")]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_a_folder_states_its_job(folder):
    assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))


def test_a_unit_test_is_named_after_a_module_or_a_folder_at_its_place():
    unit, misnamed = ROOT / "tests/unit", []
    for test in unit.glob("*/**/test_*.py"):
        folder = ROOT / test.parent.relative_to(unit)
        subjects = [folder.name, *(path.stem for path in folder.glob("*"))]
        if not any(f"{test.stem}_".startswith(f"test_{subject}_") for subject in subjects):
            misnamed.append(test)
    assert misnamed == []
