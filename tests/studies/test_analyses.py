import io
import re

import numpy as np
import pandas as pd
import pytest

import graphicl_utils as gi
from graphicl_utils.llm.base import Reply
from graphicl_utils.prompts.templates import NODE_TEMPLATES
from graphicl_utils.studies import gallery
from tests.evaluation.conftest import made, ones, other, words
from tests.fakes import FakeLLM

SWEEP = made(
    {code: ones(right, 50) for code, right in {"XXXX": 20, "XXGR": 25, "1SGR": 30, "2SGR": 40}.items()}
)
ODD = "=1+$\\x$_&<b>"


def test_in_domain_gains_on_shared_items_beside_the_papers():
    votes = made({"2SGR": ones(10, 50)}, method="vote", model="")
    table = gi.analyses.in_domain([SWEEP, votes, other("gcn", ones(32, 500))], published=True).table
    ours = table[table["origin"] == "live"].set_index("method")
    assert ours["template"].to_dict() == {
        "gcn": "",
        "zero-shot": "XXXX",
        "GraphICL-S1": "2SGR",
        "GraphICL-S2": "1SGR",
    }
    assert ours.loc[["gcn", "zero-shot"], "gain"].tolist() == pytest.approx([0.25, 1])
    # Eight wins and no loss. The other templates' tests move with this one, so correcting costs it nothing.
    assert ours.loc["gcn", "p_adjusted"] == pytest.approx(2 / 2**8)
    assert ours.loc["GraphICL-S1", "vote"] == 0.2
    llaga = table.query("method == 'LLaGA-HO' and setting == 'supervised'").iloc[0]
    assert (llaga["origin"], llaga["published_gain"]) == ("published (Table 1)", -0.0562)
    assert llaga["gain"] == pytest.approx(0.8 / 0.8856 - 1)


def test_cross_domain_keeps_only_systems_trained_elsewhere():
    results = [SWEEP, other("gcn", ones(32, 50)), other("llaga", ones(5, 50), trained_on="arxiv")]
    assert {"llaga", "gcn"} & set(gi.analyses.cross_domain(results).table["method"]) == {"llaga"}
    assert {"llaga", "gcn"} & set(gi.analyses.in_domain(results).table["method"]) == {"gcn"}


def test_several_datasets_are_laid_out_as_in_the_paper():
    results = [SWEEP, made({"XXXX": "10", "1SXX": "11"}, dataset="photo")]
    text = gi.analyses.in_domain(results).to_latex()
    assert r"zero-shot & 40.0 {\scriptsize (27.6 to 53.8)} & 50.0 {\scriptsize (9.5 to 90.5)} \\" in text
    assert r"GraphICL-S1 & \textbf{80.0} {\scriptsize (67.0 to 88.8)} & \textbf{100.0}" in text
    assert r"its template & 2SGR & 1SXX \\" in text
    assert "published" not in text.lower()
    asked = gi.analyses.in_domain(results, published=True)
    assert "published (Table 11)" in words(asked.figure()) and asked.to_latex().count(r"\textbf") == 2


def test_a_table_of_few_labels_does_not_call_them_supervised():
    text = gi.analyses.in_domain(made({"XXXX": "10", "XXGS": "11"}, shots=1)).to_latex()
    assert "1-shot" in text and "supervised" not in text


def test_a_table_of_models_names_each_wording():
    runs = [gi.recorded.load(name).select(template="XXXX") for name in ("cora-nodes-3b", "cora-nodes")]
    text = gi.analyses.models(runs).to_latex()
    assert re.search("SmolLM3-3B & .*v3", text) and re.search("Instruct & .*v1", text)


@pytest.mark.parametrize("save", ["to_latex", "to_csv"])
def test_a_table_replaces_only_a_table_of_ours(save, tmp_path):
    write, path = getattr(gi.analyses.ranking(SWEEP), save), tmp_path / "table"
    write(path)
    assert write(path) == path.read_text(encoding="utf-8-sig")
    for text in ["\\documentclass{article}\n", "id,title\n1,tea\n"] + [write() + "My text."] * (
        save == "to_latex"
    ):
        path.write_text(text)
        with pytest.raises(gi.GraphICLError, match="left as it is"):
            write(path)
        assert path.read_text() == text


def test_models_meet_on_shared_templates_and_items():
    table = gi.analyses.models(SWEEP + made({"1SGR": ones(2, 20)}, model="small"), published=False).table
    assert table[["model", "n", "accuracy", "tied"]].to_numpy().tolist() == [
        ["m", 20, 1, True],
        ["small", 20, 0.1, False],
    ]


def test_hops_gain_over_the_same_demonstrations():
    table = gi.analyses.hops(SWEEP + made({"1SCS": ones(5, 50), "1'SXX": ones(9, 50)})).table.set_index(
        "template"
    )
    assert table["gain"].dropna().to_dict() == pytest.approx({"1SGR": 0.2, "2SGR": 0.6})
    assert table["hop"].to_dict() == {"XXXX": 0, "XXGR": 0, "1SGR": 1, "2SGR": 2, "1SCS": 1, "1'SXX": 1}


def test_selectors_report_the_prompts_that_differ():
    hits = {"1RXX": "1100", "1SXX": "1101", "2RXX": "1000", "2SXX": "1110", "1SGS": "1111"}
    prompts = {"1RXX": "abcd", "1SXX": "abcD", "2RXX": "efgh", "2SXX": "eFGh", "1SGS": "ijkl"}
    table = gi.analyses.selectors(made(hits, prompts=prompts), published=False).table.set_index("selector")
    columns = ["templates", "n", "accuracy", "differing", "accuracy_differing"]
    assert table.loc["random", columns].tolist() == [2, 4, 3 / 8, 3 / 8, 0]
    assert table.loc["similarity", columns].tolist() == [2, 4, 6 / 8, 3 / 8, 1]
    with pytest.raises(gi.GraphICLError, match="XXGR and XXGS"):
        gi.analyses.selectors(SWEEP, "demonstrations")


def test_cot_reports_faults_and_cost_and_needs_generated_answers(task):
    def respond(request):
        if request.max_tokens == 512 and request.group < 6:
            return Reply("Hmm", finish="length" if request.group < 4 else "stop", completion_tokens=20)
        return FakeLLM().count_names(request)

    def run(**options):
        return gi.sweep(task, FakeLLM(respond=respond), ["XXGS", "1SXX"], progress=False, **options)

    table = gi.analyses.cot(run(cot=True) + run(answer="generate") + run()).table.set_index(
        ["template", "cot"]
    )
    costs = ["unparsed", "cut_off", "completion_tokens"]
    assert table.loc[("mean", "appended"), costs].tolist() == pytest.approx([2 / 12, 4 / 12, 12])
    assert table.loc[("mean", "none"), costs].tolist() == [0, 0, 4]
    with pytest.raises(gi.GraphICLError, match="answer='score'"):
        gi.analyses.cot(run(cot=True) + run())
    with pytest.raises(gi.GraphICLError, match="no run without it"):
        gi.analyses.cot(run(cot=True))


@pytest.mark.parametrize(
    "name", ["in_domain", "cross_domain", "links", "models", "hops", "selectors", "cot", "ranking"]
)
def test_each_analysis_shows_and_exports_a_users_graph(name, toy, tmp_path):
    kind = gi.LinkPrediction if name == "links" else gi.NodeClassification
    task, llm = kind(toy.replace(name=ODD), embeddings="tfidf"), FakeLLM(ODD)
    codes = ["XXGS", "1RGS", "1SGS"]
    results = [
        gi.sweep(task, llm, codes, 4, cot=cot, answer="generate", progress=False) for cot in (False, True)
    ]
    analysis = getattr(gi.analyses, name)([*results, gi.baseline(task, "vote", template=codes)])
    assert analysis.table["vote"].notna().any()
    assert "live" in words(analysis.figure()) and "live" in repr(analysis)
    assert "&lt;b&gt;" in analysis._repr_html_() and ODD not in analysis._repr_html_()
    assert r"=1+\$\textbackslash{}x\$\_\&\textless{}b\textgreater{}" in analysis.to_latex()
    with pytest.warns(gi.GraphICLWarning, match="apostrophe"):
        exported = pd.read_csv(io.StringIO(analysis.to_csv(tmp_path / "new" / "a.csv")))
    assert set(exported["dataset"]) == {f"'{ODD}"}
    assert pd.read_csv(tmp_path / "new" / "a.csv")["accuracy"].tolist() == pytest.approx(
        analysis.table["accuracy"].tolist()
    )


def test_diagnoses_draw(task, tmp_path):
    results = gi.sweep(task, FakeLLM(), "1'SXX", progress=False) + gi.baseline(task, "vote", template="1'SXX")
    confusion = gi.analyses.confusion(results)
    assert confusion.table["count"].sum() == len(task.test)
    assert task.classes[0] in words(confusion.figure(tmp_path / "c.svg")) and (tmp_path / "c.svg").is_file()
    assert "vote of the labels shown" in words(gi.analyses.by_degree(results, task).figure())
    assert "all agree" in gi.analyses.by_agreement(results, task).to_latex()


def test_origins_are_told_apart_and_a_long_table_continues_in_another_float():
    recorded = made(dict.fromkeys(NODE_TEMPLATES, "10"))
    recorded.predictions["origin"] = "recorded"
    text = gi.analyses.ranking(recorded + other("gcn", "11")).to_latex()
    assert (text.count("& recorded &"), text.count("& live &")) == (55, 1)
    assert text.count(r"\begin{tabular}") == 2 and "longtable" not in text


def test_thinking_is_a_third_arm():
    plain = {"answer": "generate", "identity": {"model": "m", "chat_template": "a"}}
    thinking = plain | {"identity": {"model": "m", "chat_template": "b", "thinking": True}, "max_tokens": 900}
    results = [
        made({"1RGR": ones(4, 10)}, **plain),
        made({"1RGR": ones(5, 10)}, **plain, cot=True, cot_form="appended"),
        made({"1RGR": ones(7, 10)}, **thinking),
    ]
    table = gi.analyses.cot(results, published=False).table
    assert table["cot"].tolist() == ["none", "appended", "thinking"] and set(table["variant"]) == {""}
    assert table["difference"][1:].tolist() == pytest.approx([0.1, 0.3])


def test_findings_compare_each_template_with_its_counterpart():
    right = {"XXXX": 40, "1RXX": 60, "1SXX": 61, "XXGR": 10, "1SGR": 30, "2SCS": 99, "1'SXX": 80}
    analysis = gi.analyses.findings(made({code: ones(count, 100) for code, count in right.items()}))
    table = analysis.table.set_index("claim")
    assert table[["template_pairs", "verdict"]].T.to_dict("list") == {
        "1-hop neighbours help": [3, "holds"],
        "Similar neighbours beat random ones": [1, "open"],
        "Global demonstrations help": [2, "reversed"],
        "Labels on the neighbours help": [1, "holds"],
    }
    assert table["difference"].tolist() == pytest.approx([0.61 / 3, 0.01, -0.305, 0.19])
    # Bonett and Price's interval for 19 wins and no loss in 100 items.
    half = 1.959964 * ((21 / 102 - (19 / 102) ** 2) / 102) ** 0.5
    assert table.iloc[-1][["low", "high"]].tolist() == pytest.approx([19 / 102 - half, 19 / 102 + half])
    assert "No correction" in words(analysis.figure()) and "reversed" in analysis.to_latex()
    with pytest.raises(gi.GraphICLError, match="XXXX and 1RXX"):
        gi.analyses.findings(made({"1SGR": "10"}))


def test_labels_are_not_credited_with_what_the_neighbours_texts_add():
    results = made({"XXXX": ones(150, 300), "1SXX": ones(290, 300), "1'SXX": ones(290, 300)})
    table = gi.analyses.findings(results).table
    assert table[["claim", "paper", "verdict"]].to_numpy().tolist() == [
        ["1-hop neighbours help", "Table 5", "holds"],
        ["Labels on the neighbours help", "not tested", "negligible"],
    ]


def test_log_probability_shows_a_gain_that_accuracy_cannot():
    results = made({"XXXX": ones(150, 150), "1RXX": ones(150, 150)})
    sure = np.r_[np.full(150, 0.6), np.linspace(0.8, 0.9, 150)]
    results.predictions["scores"] = [(np.log(p), np.log(1 - p)) for p in sure]
    assert gi.analyses.findings(results).table["verdict"].item() == "negligible"
    analysis = gi.analyses.findings(results, "log-probability")
    gain = np.log(sure[150:] / 0.6).mean()
    assert analysis.table[["difference", "verdict"]].iloc[0].tolist() == [pytest.approx(gain), "holds"]
    assert f"+{gain:.2f}" in analysis.to_latex() and "percent" not in analysis.to_latex()
    assert "Gain in log-probability" in words(analysis.figure())


def test_what_helps_uses_the_same_twins_on_every_graph_and_leads_with_the_largest_gain():
    flat = made({"XXXX": ones(5, 10), "1RXX": ones(5, 10), "1SXX": ones(9, 10), "1RGS": ones(9, 10)})
    steep = made({"XXXX": ones(4, 20), "1RXX": ones(14, 20), "1'RXX": ones(15, 20)}, dataset="pages")
    analysis = gi.analyses.what_helps([flat, steep])
    assert analysis.table["dataset"].tolist() == ["pages", "pages", "cora"]
    assert analysis.table["difference"].tolist() == pytest.approx([0.5, 0.05, 0])
    assert "pages, n = 20" in words(analysis.figure())


def test_the_labels_curve_scores_everything_on_the_prompts_items():
    counts = {None: 9, 1: 3, 5: 6}
    rivals = [other("gcn", ones(right, 50), shots=shots, split=str(shots)) for shots, right in counts.items()]
    analysis = gi.analyses.by_labels([*rivals, made({"1RXX": ones(7, 10), "XXGS": ones(8, 10)})])
    assert analysis.table[["template", "labels_a_class", "accuracy"]].to_numpy().tolist() == [
        ["1RXX", 0, 0.7],
        ["gcn", 1, 0.3],
        ["gcn", 5, 0.6],
        ["gcn", "all", 0.9],
        ["XXGS", "all", 0.8],
    ]
    axes = analysis.figure().axes[0]
    assert len(axes.containers) == 3
    assert [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "--"] == [70]


def test_the_gallerys_gnn_is_chosen_on_validation_nodes(monkeypatch):
    valid = {"gcn": 0.8, "sage": 0.7, "mlp": 0.9}
    runs = [
        other(name, "10" if name == "gcn" else "11", chosen={"valid_accuracy": valid[name]}) for name in valid
    ]
    monkeypatch.setattr(gallery, "load", lambda name: gi.Results.merge(runs))
    assert set(gallery.best_gnn("cora").predictions["method"]) == {"gcn"}
    assert gallery.best_gnn("toy") is None


def test_costs_name_the_settings_in_which_one_methods_runs_differ():
    runs = [other("gcn", "10", layers=layers, chosen={"seconds": layers}) for layers in (2, 3)]
    table = gi.analyses.cost([*runs, other("gcn", "11", layers=2, shots=1)]).table
    assert table["variant"].tolist() == ["layers=2", "layers=3", ""]


def test_a_rankings_loss_has_one_colour_whatever_its_origin(toy):
    def scored(name, right, origin):
        task = gi.NodeClassification(toy, split={"test": list(range(32))})
        said = [task.truth(node) if right else "Music" for node in task.test]
        results = gi.Results.from_predictions(task, task.test, said, name)
        runs = {key: {**run, "origin": origin} for key, run in results.runs.items()}
        return gi.Results(results.predictions.assign(origin=origin), runs)

    runs = [scored("best", True, "live"), scored("a", False, "live"), scored("b " * 40, False, "recorded")]
    (axes,) = gi.analyses.ranking(runs).figure().axes
    best, live, recorded = (bars.lines[0] for bars in axes.containers)
    assert live.get_color() == recorded.get_color() != best.get_color()
    assert live.get_marker() != recorded.get_marker()
    assert "\n" in axes.get_yticklabels()[-1].get_text()
