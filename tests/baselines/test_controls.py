from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphicl_utils as gi
from graphicl_utils.baselines.problem import best_threshold
from tests.baselines.helpers import accuracy, predicted
from tests.fakes import FakeLLM


def test_the_majority_is_of_the_training_labels(nodes):
    commonest = Counter(map(nodes.truth, nodes.train)).most_common(1)[0][0]
    assert set(predicted(gi.baseline(nodes, "majority"))) == {commonest}


def test_a_vote_counts_the_labels_in_the_prompt(nodes, links):
    for task, codes in ((nodes, ["XXGS", "1SGR", "2'PXX"]), (links, ["XXGS", "1RGR"])):
        results = gi.baseline(task, "vote", template=codes, n=15)
        assert set(results.predictions["method"]) == {"vote"}
        for code in codes:
            shown = [task.prompt(item, code).labels for item in task.sample(15)]
            assert predicted(results.select(template=code)) == [max(one, key=one.count) for one in shown]


def test_a_prompt_whose_labels_say_nothing_gives_the_majority(nodes):
    majority = predicted(gi.baseline(nodes, "majority"))
    for code in ("XXXX", "1SXX", "XXCS"):
        results = gi.baseline(nodes, "vote", template=code)
        assert predicted(results) == majority
        assert results.predictions["missing"].all() == (code != "XXCS")


def test_a_vote_sees_the_prompt_as_fitted_to_the_model(nodes):
    roomy = FakeLLM()
    needed = roomy.count_tokens(nodes.prompt(nodes.test[0], "XXGR").messages) + nodes.reply_tokens(
        roomy, "score"
    )
    tight = FakeLLM(context=needed - 25)
    voted = gi.baseline(nodes, "vote", template="XXGR", llm=tight).predictions
    swept = gi.sweep(nodes, tight, "XXGR", progress=False).predictions
    assert voted["demonstrations"].equals(swept["demonstrations"])
    assert 0 < voted["demonstrations"].max() < 6
    unfit = gi.baseline(nodes, "vote", template="XXGR", llm=FakeLLM(context=5), n=2)
    assert unfit.summary()["failed"][0] == 2


@pytest.mark.parametrize("ablation", ["random-neighbors", "shuffled-labels"])
def test_an_ablation_keeps_the_count_of_labels_and_takes_their_meaning(nodes, ablation):
    real, ablated = (
        gi.baseline(t, "vote", template="1'SXX") for t in (nodes, nodes.replace(ablation=ablation))
    )
    assert accuracy(real) > 0.9
    assert accuracy(ablated) < 0.6
    assert real.items == ablated.items
    assert real.predictions["demonstrations"].equals(ablated.predictions["demonstrations"])
    assert len((real + ablated).runs) == 2


def test_each_ablation_changes_one_thing(nodes):
    strangers, shuffled = (nodes.replace(ablation=name) for name in ("random-neighbors", "shuffled-labels"))
    for item in nodes.sample(5):
        real, random, relabelled = (task.prompt(item, "1'SXX") for task in (nodes, strangers, shuffled))
        assert random.demonstrations != real.demonstrations == relabelled.demonstrations
        assert random.labels == [nodes.truth(node) for node in random.demonstrations]


def test_labels_propagate_along_a_path_and_a_lone_node_gets_the_majority():
    table = pd.DataFrame({"title": "x", "label": list("AAABBBAB")})
    graph = gi.TextGraph(table, [(i, i + 1) for i in range(5)])
    task = gi.NodeClassification(graph, split={"train": [0, 5, 7], "test": [1, 2, 3, 4, 6]})
    assert predicted(gi.baseline(task, "label-propagation", items=task.test)) == list("AABBB")


def test_common_neighbors_agree_with_networkx(links):
    results, visible = gi.baseline(links, "common-neighbors"), links.visible.to_networkx()
    (run,) = results.runs.values()
    counts = [len(nx.common_neighbors(visible, str(u), str(v))) for u, v in results.items]
    assert predicted(results) == [count > run["chosen"]["threshold"] for count in counts]


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 1)), min_size=1, max_size=30))
def test_no_threshold_beats_the_one_chosen(rows):
    scores, labels = np.array(rows).T
    best = max(((scores > cut) == labels).sum() for cut in range(-4, 4))
    assert ((scores > best_threshold(scores, labels)) == labels).sum() == best
