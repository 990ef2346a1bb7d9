import os
import re
import subprocess
import sys
from unittest.mock import ANY

import pytest
from matplotlib.text import Text

import graphicl_utils as gi
from graphicl_utils.cli import commands, main, make_parser
from graphicl_utils.errors import ModelError
from tests.conftest import ROOT
from tests.fakes import FakeLLM

TOY = ["sweep", "--dataset", "toy", "--embeddings", "tfidf"]


@pytest.fixture
def llm(monkeypatch):
    fake = FakeLLM()
    monkeypatch.setattr(commands, "make_llm", lambda args: fake)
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
    words = " ".join(text.get_text() for text in figure.findobj(Text))
    assert all(fact in words for fact in ("toy", "fake", "n\u00a0=\u00a012", "55.00%", "score"))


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
    assert main([*TOY, "--templates", "XXXX", "1'SXX", "--n", "6"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    best = gi.load_results(next(home.glob("runs/toy-*"))).best(1).iloc[0]
    fitted = gi.baseline(gi.NodeClassification(toy), "logistic-neighbors", n=6).summary()["accuracy"][0]
    assert f"With {best['template']}, {llm.name} is right on {best['accuracy']:.1%}" in said
    assert f"logistic-neighbors gets {fitted:.1%}" in said
    assert "run.py lab" in said and "recorded" not in said


def test_recorded_replies_are_called_so(toy):
    results = gi.sweep(gi.NodeClassification(toy), FakeLLM(), "XXXX", n=3, progress=False)
    results.predictions.loc[:1, "origin"] = "recorded"
    assert "2 of the 3 replies come recorded" in commands._meaning(results, None)


def test_live_and_second_turn_reach_the_sweep(llm, monkeypatch):
    seen, real = {}, gi.sweep
    monkeypatch.setattr(
        gi, "sweep", lambda *given, **how: seen.update(how) or real(*given, **how), raising=False
    )
    assert main([*TOY, "--templates", "XXXX", "--live", "--second-turn", "--baseline", "0.5"]) == 0
    assert (seen["recorded"], seen["second_turn"]) == (False, True)


@pytest.mark.parametrize(("flags", "skipped"), [([], True), (["--baseline", "logistic-neighbors"], False)])
def test_a_large_graph_gets_the_baseline_only_on_request(llm, monkeypatch, capsys, flags, skipped):
    monkeypatch.setattr(commands, "MOST_SCORES", 100)
    assert main([*TOY, "--templates", "XXXX", *flags]) == 0
    said = capsys.readouterr().out
    assert ("Skipping the baseline" in said, "With no LLM" in said) == (skipped, not skipped)


@pytest.mark.parametrize("command", ["sweep", "estimate", "reproduce"])
@pytest.mark.parametrize(
    ("flags", "model", "options"),
    [
        ("", "local:HuggingFaceTB/SmolLM2-135M-Instruct", {"dtype": "float32", "revision": ANY}),
        ("--capable", "local:HuggingFaceTB/SmolLM3-3B", {"dtype": "int8", "revision": ANY}),
        (
            "--capable --option dtype=auto",
            "local:HuggingFaceTB/SmolLM3-3B",
            {"dtype": "auto", "revision": ANY},
        ),
        ("--model openai:other --context 99", "openai:other", {"context": 99}),
    ],
)
def test_a_recorded_model_has_its_recordings_precision_on_any_computer(
    monkeypatch, command, flags, model, options
):
    monkeypatch.setattr(gi, "connect", lambda model, **options: (model, options), raising=False)
    assert commands.make_llm(make_parser().parse_args([command, *flags.split()])) == (model, options)


def test_capable_means_cora_and_names_no_wording(mirror):
    task = commands.make_task(make_parser().parse_args(["sweep", "--capable"]))
    assert (task.graph.name, task.settings.wording) == ("cora", None)


def test_the_recheck_asks_afresh_and_counts_the_equal_answers(toy):
    task, llm, how = (
        gi.NodeClassification(toy, embeddings="tfidf"),
        FakeLLM(),
        {"templates": ["XXXX", "XXGR"]},
    )
    results = gi.sweep(task, llm, n=5, **how)
    results.predictions["origin"] = "recorded"
    results.predictions.loc[0, "predicted"] = "another class"
    llm.seen.clear()
    assert commands._recheck(task, llm, results, 3, how).endswith("in 5 of 6 answers.")
    assert len(llm.seen) == 6

    def refuse(request):
        raise ModelError("Cannot load it.\nCheck the network.")

    said = commands._recheck(task, FakeLLM(respond=refuse), results, 3, how)
    assert said.endswith("was not checked. Cannot load it.")


def test_out_replaces_neither_a_users_file_nor_a_run_by_a_part(llm, tmp_path, capsys):
    command = [*TOY, "--templates", "XXXX", "--baseline", "0.5", "--out", str(tmp_path)]
    (tmp_path / "results.parquet").write_text("mine")
    assert main([*command, "--n", "2"]) == 1
    assert (tmp_path / "results.parquet").read_text() == "mine"
    (tmp_path / "results.parquet").unlink()
    assert main([*command, "--n", "4"]) == main([*command, "--n", "6"]) == 0
    picture = (tmp_path / "heat-map.png").read_bytes()

    def interrupt(request):
        raise KeyboardInterrupt

    llm.respond = interrupt
    assert main([*command, "--n", "8"]) == 130
    llm.respond = llm.count_names
    three_replies = ["--max-cost", "3", "--input-price", "0", "--output-price", "250000"]
    assert main([*command, "--n", "8", "--answer", "generate", "--max-tokens", "4", *three_replies]) == 1
    assert (tmp_path / "heat-map.partial.png").is_file()
    assert len(gi.load_results(tmp_path / "results.parquet").items) == 6
    assert (tmp_path / "heat-map.png").read_bytes() == picture


def without_models(tmp_path, *arguments):
    """Run the command where neither PyTorch nor any model can be loaded, and return what it prints."""
    for name in ("torch", "transformers", "sentence_transformers"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('left out')")
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "no models"), "HF_HUB_OFFLINE": "1"}
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    command = [sys.executable, "-m", "graphicl_utils", "sweep", *arguments]
    return " ".join(subprocess.check_output(command, env=variables, text=True).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "recording"), [([], "cora-nodes-3b"), (["--dataset", "pubmed-words"], "pubmed-words-3b")]
)
def test_capable_draws_the_whole_recording_against_a_recorded_gnn_with_no_model(
    mirror, home, tmp_path, flags, recording
):
    said = without_models(tmp_path, "--capable", *flags)
    (picture,) = home.glob("runs/*/heat-map.png")
    results = gi.load_results(picture.parent)
    assert results.items == gi.recorded.load(recording).items
    assert set(results.predictions["origin"]) == {"recorded"}
    assert re.search("With no LLM, (gcn|sage|revgat) gets", said)


@pytest.mark.slow
def test_the_main_job_ends_well_with_no_model(home, tmp_path):
    assert "the recording was not checked" in without_models(tmp_path, "--recheck", "3")
    assert any(home.glob("runs/*/heat-map.png"))
