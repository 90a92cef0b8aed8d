"""Every example runs, and asserts its own claim."""

import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
EXAMPLES = Path(__file__).parents[1] / "examples"
LONG = {"detection_threshold", "graphon_study", "phase_diagram", "regime_kesten_stigum"}
WITH_ARGUMENTS = {"communities", "french_blogs"}


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(EXAMPLES / f"{name}.py")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.exhaustive, pytest.mark.optimised] if path.stem in LONG else [])
        for path in sorted(EXAMPLES.glob("*.py"))
        if path.stem not in WITH_ARGUMENTS
    ],
)
def test_example(name, run, tmp_path):
    assert run(name) or (tmp_path / f"{name}.png").exists()


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_french_blogs(run, networks):
    assert "4-clique" in run("french_blogs", networks / "frenchblog" / "edges.tsv")


def test_communities_with_no_file(run):
    assert "77 nodes, 254 edges" in (printed := run("communities"))
    assert "Valjean" in printed


def test_communities_with_a_file(run, tmp_path):
    (tmp_path / "friends.csv").write_text("person,friend\nAnn,Bo\nBo,Cy\n")
    with pytest.raises(SystemExit, match="header"):
        run("communities", tmp_path / "friends.csv")
    assert "3 nodes, 2 edges" in run("communities", tmp_path / "friends.csv", "--header")
