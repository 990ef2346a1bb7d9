import pytest

import graphicl_utils as gi

NETWORKS = ("mlp", "gcn", "sage", "revgat")


def run(task, method, **options):
    """Call gi.baseline, with networks kept small."""
    if method in NETWORKS:
        pytest.importorskip("torch_geometric")
        options = {"seeds": 1, "hidden": 16, "epochs": 40, **options}
    return gi.baseline(task, method, **options)


def accuracy(results):
    return results.predictions["correct"].mean()


def predicted(results):
    return results.predictions["predicted"].tolist()
