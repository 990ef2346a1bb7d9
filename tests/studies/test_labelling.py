import numpy as np
import pandas as pd
import pytest

import graphicl_utils as gi
from graphicl_utils.hashing import uniform
from graphicl_utils.llm.base import Failure, Reply
from graphicl_utils.studies import labelling
from graphicl_utils.studies.labelling import Ensemble, estimate
from tests.fakes import FakeLLM

CLASSES = ["Red", "Green", "Blue"]
TRUTH = pd.Series(CLASSES * 100)
QUIET = {"embeddings": "tfidf", "progress": False}


@pytest.fixture(autouse=True)
def no_gcn(monkeypatch):
    """A GCN takes most of the time, so only the tests that ask for one get it."""
    monkeypatch.setattr(labelling, "MOST_FOR_GCN", 0)


def make(known, within=0.04):
    """Three communities of 100 nodes, of which the first `known` have labels. Words only hint at the class."""
    rng, codes = np.random.default_rng(0), np.arange(300) % 3
    topics = np.where(rng.random((300, 4)) < 0.3, codes[:, None], rng.integers(3, size=(300, 4)))
    titles = [" ".join(f"topic{topic}word{rng.integers(6)}" for topic in row) for row in topics]
    edges = np.argwhere(np.triu(rng.random((300, 300)) < np.where(codes[:, None] == codes, within, 0.005), 1))
    bodies = [f"#{node}#" for node in range(300)]
    nodes = pd.DataFrame({"title": titles, "body": bodies, "label": TRUTH[:known]}, range(300))
    return gi.TextGraph(nodes, edges, CLASSES)


def node_of(request):
    return int(request.messages[-1]["content"].split("#")[1])


def model(right=1.0, name="fake"):
    """A capable model that is right about this share of the nodes, and otherwise sure of a wrong class."""

    def respond(request):
        node = node_of(request)
        said = (node + (uniform(node, "right")[0] > right) * (1 + node // 3 % 2)) % 3
        if request.answer != "score":
            return CLASSES[said]
        return Reply("", tuple(-0.01 if place == said else -5.0 for place in range(3)))

    llm = FakeLLM(name, respond=respond)
    llm.tiny = False
    return llm


def accuracy(table):
    return (table["prediction"] == TRUTH[table.index]).mean()


def test_with_no_model_it_matches_the_best_method_and_says_what_to_expect(capsys):
    graph = make(60)
    table = gi.predict(graph, embeddings="tfidf")
    assert list(table) == ["id", "prediction", "confidence", "status"]
    assert table.index.tolist() == list(range(60, 300))
    methods = ["label-propagation", "logistic", "logistic-neighbors"]
    alone = [accuracy(gi.predict(graph, method=method, **QUIET)) for method in methods]
    assert accuracy(table) > max(alone) - 0.02 > min(alone)
    assert table.attrs["low"] < accuracy(table) < table.attrs["high"]
    sure = table["confidence"] > table["confidence"].median()
    assert accuracy(table[sure]) > 0.95 and accuracy(table[sure]) > accuracy(table[~sure])
    assert "logistic-neighbors (weight" in capsys.readouterr().out


def test_edges_that_say_nothing_get_little_weight():
    weights = gi.predict(make(150, within=0.005), **QUIET).attrs["weights"]
    assert weights["logistic"] > 2 * weights["label-propagation"]


def test_labels_that_nothing_predicts_give_no_false_confidence():
    graph = make(300)
    drawn = pd.Series(CLASSES).sample(150, replace=True, random_state=0, ignore_index=True)
    table = gi.predict(graph.replace(nodes=graph.nodes.assign(label=drawn)), **QUIET)
    assert table.attrs["low"] < 1 / 3 < table.attrs["high"]


def test_a_gcn_joins_in_and_can_label_alone(monkeypatch):
    pytest.importorskip("torch_geometric")
    monkeypatch.setattr(labelling, "MOST_FOR_GCN", 300)
    monkeypatch.setattr(labelling, "EPOCHS", 15)
    assert "gcn" in gi.predict(make(3), **QUIET).attrs["weights"]
    table = gi.predict(make(60), method="gcn", features="bow", **QUIET)
    assert list(table.attrs["weights"]) == ["gcn"] and accuracy(table) > 0.7


def test_the_vote_labels_nodes_from_a_template():
    assert accuracy(gi.predict(make(150), template="1'SXX", method="vote", **QUIET)) > 0.6


def test_a_nodes_own_label_never_reaches_its_fold(monkeypatch):
    graph = make(60)
    folds = labelling._folds(graph.label_codes())
    monkeypatch.setattr(labelling, "_folds", lambda labels: folds)
    changed = graph.replace(nodes=graph.nodes.assign(label=graph.nodes["label"].mask(folds == 0, "Blue")))
    split = {"train": range(60), "test": range(60, 300)}
    first, second = (
        Ensemble(gi.NodeClassification(one, split=split, embeddings="tfidf")) for one in (graph, changed)
    )
    for name, evidence in first.evidence.items():
        # The two differ by the scale of the whole source, and in nothing else.
        ours, theirs = evidence[folds == 0], second.evidence[name][folds == 0]
        assert ours / ours.std() == pytest.approx(theirs / theirs.std())


def test_no_label_reaches_a_prompt_though_labelled_nodes_are_asked_about():
    llm = model()
    gi.predict(make(60), llm, budget=gi.Budget(requests=60), **QUIET)
    assert any(node_of(request) < 60 for request in llm.seen)
    assert not any(f"Category: {name}" in str(one.messages) for one in llm.seen for name in CLASSES)


@pytest.mark.parametrize("answer", ["score", "generate"])
def test_with_no_labels_a_sample_of_answers_teaches_the_rest(answer):
    llm = model()
    table = gi.predict(make(0), llm, budget=gi.Budget(requests=60), answer=answer, **QUIET)
    assert len(llm.seen) == 60 and len(table) == 300 and accuracy(table) > 0.75
    assert "model_confidence" in table and "confidence" not in table and "accuracy" not in table.attrs


def test_a_models_favourite_class_does_not_take_over_its_pupils():
    def respond(request):
        node = node_of(request)
        return CLASSES[0 if uniform(node, "unsure")[0] < 0.3 else node % 3]

    llm = FakeLLM(respond=respond)
    table = gi.predict(make(0), llm, budget=gi.Budget(requests=90), answer="generate", **QUIET)
    favoured = np.mean([respond(request) == "Red" for request in llm.seen])
    assert (table["prediction"] == "Red").mean() < favoured


def test_a_small_graph_with_no_labels_is_asked_about_whole():
    graph = make(0)
    llm = model()
    table = gi.predict(graph.replace(nodes=graph.nodes[:12], edges=[(0, 3), (1, 4)]), llm, **QUIET)
    assert len(llm.seen) == 12 and accuracy(table) == 1


def test_a_good_model_helps_and_a_guessing_one_gets_little_say():
    graph = make(60, within=0.02)
    alone = accuracy(gi.predict(graph, **QUIET))
    assert accuracy(gi.predict(graph, model(), **QUIET)) > alone + 0.1
    guessed = gi.predict(graph, model(1 / 3, "guessing"), **QUIET)
    weights = guessed.attrs["weights"]
    assert weights["1RXX"] < weights["logistic-neighbors"] / 4 and accuracy(guessed) > alone - 0.05


def test_a_budget_goes_to_the_least_sure_nodes_and_is_estimated_beforehand():
    graph, llm = make(60), model()
    planned = estimate(graph, llm, budget=gi.Budget(requests=60), **QUIET)
    assert planned.prompts == 60 and not llm.seen
    gi.predict(graph, llm, budget=gi.Budget(requests=60), **QUIET)
    asked = {node_of(request) for request in llm.seen}
    doubtful = gi.predict(graph, **QUIET).nsmallest(20, "confidence").index
    assert len(llm.seen) == planned.new and asked - set(range(60)) == set(doubtful)
    assert estimate(graph, llm, budget=gi.Budget(requests=60), **QUIET).new == 0
    assert estimate(graph, llm, "XXGS", path="labels.csv", **QUIET).prompts == 240
    assert estimate(gi.NodeClassification(graph), llm, "XXXX", n=3).prompts == 3


def test_a_model_that_fails_still_leaves_every_node_labelled():
    down = FakeLLM(respond=lambda request: Failure("down"))
    with pytest.warns(gi.GraphICLWarning, match="no answer"):
        table = gi.predict(make(30), down, budget=gi.Budget(requests=5), **QUIET)
    assert table.equals(gi.predict(make(30), **QUIET))


def test_a_named_template_asks_about_every_node():
    table = gi.predict(make(280), model(), "1'SXX", **QUIET)
    assert accuracy(table) == 1 and table["id"].tolist() == [str(node) for node in range(280, 300)]
    assert table["confidence"].between(0.98, 0.99).all()
    assert "confidence" not in gi.predict(make(280), model(), "XXXX", answer="generate", **QUIET)


def test_pairs_of_unknown_truth_are_scored(tmp_path):
    graph = make(0, within=0.1)
    edges = set(map(tuple, graph.edges.tolist()))
    pairs = [(u, u + step) for u in range(40) for step in (30, 31) if (u, u + step) not in edges]
    table = gi.predict(graph, pairs=pairs, path=tmp_path / "links.csv", **QUIET)
    assert list(table) == ["source", "target", "prediction", "score", "status"]
    assert list(zip(table["source"].map(int), table["target"].map(int), strict=True)) == pairs
    alike = np.array([(v - u) % 3 == 0 for u, v in pairs])
    assert table["score"][alike].mean() > table["score"][~alike].mean() + 0.1
    llm = FakeLLM(respond=lambda request: Reply("", tuple(np.log([0.2, 0.6]))))
    asked = gi.predict(graph, llm, pairs=pairs[:3], path=tmp_path / "links.csv", **QUIET)
    assert asked["score"].tolist() == pytest.approx([0.75] * 3) and asked["prediction"].all()


def test_a_file_is_replaced_only_by_a_whole_table_of_its_kind(tmp_path):
    graph, llm, path = make(290), model(), tmp_path / "labels.csv"
    graph.nodes.to_csv(path, index=False)
    before = path.read_bytes()
    with pytest.raises(gi.GraphICLError, match="left as it is"):
        gi.predict(graph, llm, path=path, **QUIET)
    assert path.read_bytes() == before and not llm.seen
    path.unlink()
    gi.predict(graph, path=path, **QUIET)
    with pytest.warns(gi.GraphICLWarning):
        gi.predict(graph, llm, "XXGS", path=path, budget=gi.Budget(requests=2), **QUIET)
    assert len(pd.read_csv(path)) == 10 and len(pd.read_csv(tmp_path / "labels.partial.csv")) == 2


@pytest.mark.parametrize(
    ("known", "arguments", "options", "message"),
    [
        (300, [], {}, "Every node"),
        (0, [], {}, "No node has a label"),
        (30, ["gcn"], {}, "method="),
        (30, [], {"method": "logistc"}, "Did you mean 'logistic'"),
        (30, [FakeLLM()], {"method": "logistic"}, "takes no llm="),
        (30, [None, "XXGS"], {}, "gi.connect"),
    ],
)
def test_mistakes_are_explained(known, arguments, options, message):
    with pytest.raises(gi.GraphICLError, match=message):
        gi.predict(make(known), *arguments, **options, **QUIET)
