import re
import subprocess
import sys

import pytest

import graphicl_utils as gi
from graphicl_utils.cli import main
from graphicl_utils.cli.commands import options
from tests.fakes import FakeLLM

TOY = ["sweep", "--dataset", "toy", "--embeddings", "tfidf"]


@pytest.fixture
def llm(monkeypatch):
    fake = FakeLLM()
    monkeypatch.setattr(options, "make_llm", lambda args: fake)
    return fake


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, graphicl_utils as gi; gi.load, gi.sweep, gi.connect; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"torch", "transformers", "vllm", "openai", "matplotlib", "seaborn", "ray"}


def test_every_public_name_resolves():
    assert all(getattr(gi, name) is not None for name in gi.__all__)


@pytest.mark.parametrize(("kind", "count"), [("node", 55), ("link", 49)])
def test_the_sweep_prints_the_best_and_saves_a_heat_map(llm, home, capsys, kind, count):
    assert main([*TOY, "--task", kind, "--n", "4", "--set", "max_neighbors=2"]) == 0
    (folder,) = home.glob("runs/toy-*")
    results, printed = gi.load_results(folder), capsys.readouterr().out
    assert len(results) == 4 * count and results.predictions["neighbors"].max() == 2
    best = results.best(1).iloc[0]
    assert re.search(rf"{best['template']} +{best['accuracy']:.1%} +{best['low']:.1%}", printed)
    assert str(folder / "heat-map.png") in printed
    for ending, start in [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]:
        assert (folder / f"heat-map.{ending}").read_bytes().startswith(start)


def test_the_heat_map_puts_each_template_in_its_cell_red_above_and_blue_below(toy):
    results = gi.sweep(gi.NodeClassification(toy, embeddings="tfidf"), FakeLLM())
    accuracy = results.summary().set_index("template")["accuracy"]
    figure = gi.heat_map(results, baseline=0.55)
    figure.canvas.draw()
    axes = figure.axes[0]
    written = {text.get_position(): text.get_text() for text in axes.texts}
    for code, (column, row) in {"XXXX": (0, 0), "1SGP": (2, 3), "2RCS": (6, 4), "1'SXX": (7, 3)}.items():
        assert written[column + 0.5, row + 0.5] == f"{100 * accuracy[code]:.1f}"
        red, _, blue, _ = axes.collections[0].get_facecolors()[8 * row + column]
        assert (red > blue) == (accuracy[code] > 0.55)
    words = figure.get_suptitle() + axes.get_title()
    assert all(fact in words for fact in ("toy", "fake", "n = 12", "55.00%", "score"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "corra"], "Did you mean 'cora'"),
        (["--templates", "1SGQQ"], "not a template code"),
        (["--baseline", "90.18"], "from 0 to 1"),
        (["--max-cost", "5"], "price"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(llm, capsys, arguments, message):
    assert main([*TOY, *arguments]) == 1
    assert message in capsys.readouterr().err and not llm.seen
