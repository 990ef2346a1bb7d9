"""GIA, on a tiny random encoder."""

import shutil

import numpy as np
import pytest

import graphicl_utils as gi
from graphicl_utils.datasets.embeddings import embed, is_ready
from tests.baselines.helpers import accuracy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, graph):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(graph.texts()).split()))]
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **shape)).save_pretrained(folder)
    return str(folder)


def test_the_hierarchy_is_balanced_and_keeps_like_with_like():
    from graphicl_utils.datasets.gia import hierarchy

    groups = np.arange(64) % 4
    centres = np.array([[3, 0, 1, 0], [3, 0, 0, 1], [0, 3, 1, 0], [0, 3, 0, 1]])
    leaves = hierarchy(centres[groups] + np.random.default_rng(0).normal(0, 0.05, (64, 4)), 3)
    assert np.bincount(leaves).tolist() == [8] * 8
    assert len(set(zip(groups, leaves >> 1, strict=True))) == 4


def test_tuning_puts_the_graph_into_the_vectors(nodes, encoder, monkeypatch):
    monkeypatch.setattr("graphicl_utils.datasets.gia.PASSES", 30)
    monkeypatch.setattr("graphicl_utils.datasets.gia.LEARNING_RATE", 1e-2)
    plain, tuned = (accuracy(gi.baseline(nodes, "logistic", features=f)) for f in (encoder, f"gia:{encoder}"))
    assert tuned > plain + 0.05
    task = nodes.replace(embeddings=f"gia:{encoder}")
    assert (
        is_ready(task.visible, f"gia:{encoder}")
        and len(task.prompt(task.test[0], "XXGS").demonstrations) == 6
    )


def test_neither_labels_nor_held_out_edges_reach_the_vectors(links, graph, encoder, home):
    task = links.replace(embeddings=f"gia:{encoder}")
    vectors = task.embeddings
    assert not np.allclose(task.replace(split_seed=1).embeddings, vectors)
    shutil.rmtree(home)
    known = graph.replace(nodes=graph.nodes.assign(label="A"), edges=task.visible.edges)
    assert np.array_equal(embed(known, f"gia:{encoder}"), vectors)


def test_a_graph_without_edges_is_refused(graph, encoder):
    with pytest.raises(gi.GraphICLError, match="learns from edges"):
        embed(graph.replace(edges=[]), f"gia:{encoder}")
