"""Nothing held out reaches a prompt, and prompts depend on nothing but their settings."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphicl_utils as gi

from .graphs import CLASSES, graphs

pytestmark = pytest.mark.filterwarnings("ignore:If these embeddings")


FURTHER = {"node": ["1'SGS", "W'RCP+L", "W'SGS+LT"], "link": ["WSGS", "WRCP+LT"]}


def messages(task, items):
    codes = task.templates + FURTHER[task.kind]
    return [task.prompt(item, code).messages for item in items for code in codes]


@given(graphs(), st.data(), st.sampled_from([None, "random-neighbors", "shuffled-labels"]))
def test_held_out_labels_change_no_node_prompt(drawn, data, ablation):
    graph, vectors = drawn
    task = gi.NodeClassification(graph, embeddings=vectors, ablation=ablation)
    nodes = graph.nodes.copy()
    for node in task.valid + task.test:
        nodes.loc[node, "label"] = data.draw(st.sampled_from(CLASSES))
    items = [task.train[0], task.valid[0], task.test[0]]
    assert messages(task, items) == messages(task.replace(graph=graph.replace(nodes=nodes)), items)


@given(graphs(min_edges=4))
def test_held_out_edges_change_no_link_prompt(drawn):
    graph, vectors = drawn
    task = gi.LinkPrediction(graph, embeddings=vectors)
    # The same pairs, but each held-out edge is now a non-edge, and each held-out non-edge an edge.
    pairs = task.pairs
    pairs["linked"] ^= pairs["split"] != "train"
    flipped = graph.replace(edges=pairs.loc[pairs["linked"], ["source", "target"]].to_numpy())
    other = gi.LinkPrediction(flipped, pairs=pairs, embeddings=vectors)
    items = [*task.test[:2], task.valid[0], task.train[0]]
    assert other.truth(items[0]) != task.truth(items[0])
    assert messages(task, items) == messages(other, items)


def test_a_training_target_is_never_its_own_example(toy):
    nodes, links = gi.NodeClassification(toy, embeddings="tfidf"), gi.LinkPrediction(toy, embeddings="tfidf")
    for code in nodes.templates + FURTHER["node"]:
        assert all(node not in nodes.prompt(node, code).demonstrations for node in nodes.train)
    for code in links.templates + FURTHER["link"]:
        for first, second in links.train[:6]:
            prompt = links.prompt((second, first), code)
            assert (first, second) not in prompt.demonstrations and first not in prompt.neighbors


def test_prompts_do_not_depend_on_the_order_of_asking(toy):
    task = gi.NodeClassification(toy, embeddings="tfidf")
    backwards = [task.prompt(n, code).messages for code in task.templates[::-1] for n in task.test[::-1]]
    fresh = task.replace()
    assert backwards[::-1] == [fresh.prompt(n, code).messages for code in task.templates for n in task.test]


SCRIPT = """
import numpy as np, graphicl_utils as gi
from graphicl_utils.hashing import digest, uniform
graph = gi.load("toy")
vectors = uniform(np.arange(len(graph) * 4), "vectors").reshape(-1, 4)
for task in (gi.NodeClassification(graph, embeddings=vectors), gi.LinkPrediction(graph, embeddings=vectors)):
    print(digest([task.prompt(item, code).messages for item in task.sample() for code in task.templates]))
"""


def test_prompts_are_the_same_in_every_process():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-Wignore", "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1 and len(outputs.pop().split()) == 2


def test_given_vectors_bring_a_warning_for_links(toy):
    with pytest.warns(gi.GraphICLWarning, match="GIA"):
        gi.LinkPrediction(toy, embeddings=np.ones((len(toy), 2)))
