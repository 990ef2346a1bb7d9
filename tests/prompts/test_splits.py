from collections import Counter

import networkx as nx
import pandas as pd
import pytest

import graphicl_utils as gi

from .graphs import make_graph


@pytest.fixture
def graph():
    return make_graph(["Red", "Green", "Blue", "Red"] * 50, list(nx.gnm_random_graph(200, 600, seed=1).edges))


def test_cora_has_tapes_split(cora):
    task = gi.NodeClassification(cora)
    assert [len(task.train), len(task.valid), len(task.test)] == [1624, 542, 542]
    assert task.test[:5] == [0, 3, 7, 21, 24] and sum(task.test) == 738_839


@pytest.mark.parametrize("kind", ["NodeClassification", "LinkPrediction"])
def test_a_sample_begins_every_larger_one(graph, kind):
    task = getattr(gi, kind)(graph)
    assert task.sample(7) == task.sample(20)[:7] != task.replace(seed=1).sample(7)
    assert sorted(task.sample(10_000)) == sorted(task.test) == sorted(task.replace(seed=1).test)
    assert task.replace(split_seed=1).test != task.test


def test_shots_thin_training_only(graph):
    whole, three, five = (gi.NodeClassification(graph, shots=shots) for shots in (None, 3, 5))
    assert Counter(map(three.truth, three.train)) == {"Red": 3, "Green": 3, "Blue": 3}
    assert set(three.train) < set(five.train) < set(whole.train) and three.test == whole.test
    assert len(gi.NodeClassification(graph, setting="semi-supervised").train) == 60


def test_no_training_node_leaves_demonstrations_out(graph):
    task = gi.NodeClassification(graph, shots=0)
    prompt = task.prompt(task.test[0], "XXCS")
    assert prompt.missing == ("demonstrations",) and prompt.messages == task.prompt(task.test[0]).messages


@pytest.mark.parametrize("negatives", ["uniform", "hard"])
def test_links_split_85_5_10_with_distinct_non_edges(graph, negatives):
    task = gi.LinkPrediction(graph, negatives=negatives)
    pairs, network = task.pairs, nx.Graph(graph.edges.tolist())
    assert pairs.groupby(["linked", "split"], sort=False).size().tolist() == [510, 510, 30, 30, 60, 60]
    ends = list(zip(pairs["source"], pairs["target"], strict=True))
    assert len(set(map(frozenset, ends))) == 1200
    assert (
        [network.has_edge(*pair) for pair in ends] == pairs["linked"].tolist() == list(map(task.truth, ends))
    )
    assert (pairs["source"] < pairs["target"]).groupby(pairs["linked"]).mean().between(0.42, 0.58).all()
    assert list(map(task.truth, task.sample(6))) == [True, False] * 3
    assert len(task.visible.edges) == 510
    if negatives == "hard":
        assert all(nx.shortest_path_length(network, *pair) <= 2 for pair in ends)


def test_five_percent_thins_the_pairs_and_not_the_graph(graph):
    whole, thin = gi.LinkPrediction(graph), gi.LinkPrediction(graph, setting="semi-supervised")
    assert Counter(map(thin.truth, thin.train)) == {True: 26, False: 26}
    assert thin.test == whole.test and (thin.visible.edges == whole.visible.edges).all()


def test_a_complete_graph_has_no_non_edges():
    with pytest.raises(gi.GraphICLError, match="non-edges"):
        gi.LinkPrediction(make_graph(["Red"] * 5, list(nx.complete_graph(5).edges)))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, 0, True, "test"), "repeats"),
        ((2, 2, True, "test"), "itself"),
        ((0, 9, True, "test"), "not in the graph"),
        ((1, 2, False, "test"), "is an edge"),
        ((0, 2, "maybe", "test"), "True or False"),
        ((0, 2, False, "holdout"), "split other"),
    ],
)
def test_faulty_pairs_are_explained(row, message):
    pairs = pd.DataFrame([(0, 1, True, "train"), row], columns=["source", "target", "linked", "split"])
    with pytest.raises(gi.GraphICLError, match=f"row 1 .*{message}"):
        gi.LinkPrediction(make_graph(["Red"] * 3, [(0, 1), (1, 2)]), pairs=pairs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": {"train": [1, 2], "test": [2]}}, "Node 2 is in two parts"),
        ({"split": {"train": [200]}}, "indices from 0 to 199"),
        ({"max_neighbours": 3}, "Did you mean 'max_neighbors'"),
        ({"max_neighbors": -1}, "whole number"),
        ({"seed": 2**32}, "below"),
        ({"embeddings": [[1.0]]}, "one row for each"),
        ({"embeddings": "absent.npy"}, "Cannot read the embeddings"),
    ],
)
def test_faulty_settings_are_explained(graph, settings, message):
    with pytest.raises(gi.GraphICLError, match=message):
        gi.NodeClassification(graph, **settings)
