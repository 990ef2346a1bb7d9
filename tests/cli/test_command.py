import re
import subprocess
import sys

import pytest

import graphicl_utils as gi
from graphicl_utils.cli import main, make_parser
from graphicl_utils.cli.commands import options, sweep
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


def test_the_sweep_ends_with_what_it_means_and_what_to_open(llm, home, toy, capsys):
    assert main([*TOY, "--templates", "XXXX,1'SXX", "--n", "6"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    best = gi.load_results(next(home.glob("runs/toy-*"))).best(1).iloc[0]
    fitted = gi.baseline(gi.NodeClassification(toy), "logistic-neighbors", n=6).summary()["accuracy"][0]
    assert f"With {best['template']}, {llm.name} is right on {best['accuracy']:.1%}" in said
    assert f"logistic-neighbors gets {fitted:.1%}" in said
    assert "run.py lab" in said and "recorded" not in said


def test_recorded_replies_are_called_so(toy):
    results = gi.sweep(gi.NodeClassification(toy), FakeLLM(), "XXXX", n=3, progress=False)
    results.predictions.loc[:1, "origin"] = "recorded"
    assert "2 of the 3 replies are recorded" in " ".join(sweep._meaning(results, None))


def test_live_and_second_turn_reach_the_sweep(llm, monkeypatch):
    seen, real = {}, gi.sweep
    monkeypatch.setattr(
        gi, "sweep", lambda *given, **how: seen.update(how) or real(*given, **how), raising=False
    )
    assert main([*TOY, "--templates", "XXXX", "--live", "--second-turn", "--baseline", "0.5"]) == 0
    assert (seen["recorded"], seen["second_turn"]) == (False, True)


@pytest.mark.parametrize(("flags", "skipped"), [([], True), (["--baseline", "logistic-neighbors"], False)])
def test_a_large_graph_gets_the_baseline_only_on_request(llm, monkeypatch, capsys, flags, skipped):
    monkeypatch.setattr(sweep, "MOST_NODES", 10)
    assert main([*TOY, "--templates", "XXXX", *flags]) == 0
    said = capsys.readouterr().out
    assert ("Skipping the baseline" in said, "With no LLM" in said) == (skipped, not skipped)


@pytest.mark.parametrize("command", ["sweep", "estimate", "reproduce"])
def test_capable_stands_for_three_flags_and_yields_to_others(command):
    def chosen(flags):
        return options.setup(make_parser().parse_args([command, *flags.split()]))

    spelled = "--model local:HuggingFaceTB/SmolLM3-3B --option dtype=auto --set wording=v3"
    assert chosen("--capable") == chosen(spelled)
    assert chosen("--capable --option dtype=float32 --set wording=my.toml")[1:] == (
        {"dtype": "float32"},
        {"wording": "my.toml"},
    )
    with pytest.raises(SystemExit):
        chosen("--capable --model openai:other")
