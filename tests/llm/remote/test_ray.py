import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import graphicl_utils as gi
from graphicl_utils.errors import ModelError, SettingError
from graphicl_utils.llm.ray import backend as ray_cluster
from graphicl_utils.llm.ray import replicas as ray_replicas
from graphicl_utils.runs.store import Store

from .isolation import run_isolated
from .ray_scenario import sweep
from .server import outcomes, question, questions


def assert_same(first, second):
    assert {**first, "scores": None} == {**second, "scores": None}
    np.testing.assert_allclose(*(list(table["scores"].values()) for table in (first, second)), atol=1e-3)


@pytest.mark.slow
def test_a_real_cluster_equals_one_process_even_when_a_replica_is_killed(tiny_model, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    command = [sys.executable, "-m", "tests.llm.remote.ray_scenario", tiny_model, tmp_path]
    run_isolated(command, tmp_path / "log", timeout=900)
    found = json.loads((tmp_path / "found.json").read_text(encoding="utf-8"))
    assert len(set(found["before"])) == 2 and found["reused"] == found["before"]
    assert found["killed_at"] < 0.7 and found["before"][0] not in found["after"]

    llm = gi.connect(f"local:{tiny_model}")
    with Store() as store:
        stored = len(store)
        sweep(llm)
        assert len(store) == stored and "engines" not in vars(llm), "Ray's replies serve one process too"

    monkeypatch.setenv("GRAPHICL_HOME", str(tmp_path / "alone"))
    assert sweep(llm, answer="generate", max_tokens=4) == found["generated"]
    assert_same(sweep(llm), found["scored"])
    assert_same(sweep(llm), found["survived"])


def test_batches_keep_an_items_prompts_together():
    requests = [question(group=number // 5) for number in range(25)]
    assert [len(batch.requests) for batch in ray_cluster._batches(requests, 8)] == [10, 10, 5]


@pytest.mark.parametrize(
    ("wish", "nodes", "expected"),
    [
        ({"ranks": 2}, [{"CPU": 8}, {"CPU": 32, "GPU": 4}, {"CPU": 32, "GPU": 3}], (3, 2, 1)),
        ({}, [{"CPU": 16}, {"CPU": 6}, {}], (5, 0, 4)),
        ({"replicas": 2}, [{"CPU": 2}], (2, 0, 1)),
        ({"gpus": 0.5}, [{"CPU": 8, "GPU": 1}], (2, 0.5, 1)),
    ],
)
def test_replicas_fill_the_cluster(wish, nodes, expected):
    order = SimpleNamespace(**{"replicas": None, "gpus": None, "cpus": None, "ranks": 1} | wish)
    assert ray_replicas.allot(order, nodes) == expected


def test_a_replica_that_no_node_can_hold_is_refused():
    with pytest.raises(ModelError, match="No node"):
        ray_replicas.allot(
            SimpleNamespace(replicas=None, gpus=None, cpus=None, ranks=2), [{"CPU": 8, "GPU": 1}]
        )


def test_a_replica_with_another_model_refuses_to_answer(tiny_model):
    order = ray_replicas.Order(f"local:{tiny_model}", {}, {"revision": "other"}, None, None, None, None, 1)
    with pytest.raises(ModelError, match="shared storage"):
        ray_replicas.Replica(order).ready()


def test_bad_options_are_refused_before_ray_starts(tiny_model):
    with pytest.raises(SettingError, match="ray:vllm:MODEL"):
        gi.connect("ray:openai:m")
    for options in ({"replicas": 0}, {"gpus": "two"}, {"colour": "red"}):
        with pytest.raises(SettingError):
            gi.connect(f"ray:local:{tiny_model}", **options)


class StandInRay:
    """Ray's calls, answered at once by `behave(method)`, for failures that are slow to bring about for real."""

    class RayError(Exception):
        pass

    class RayTaskError(RayError):
        cause = ModelError("Out of memory.")

    def __init__(self, behave):
        self.exceptions, self.get = self, lambda call: behave(call.method)
        self.ready, self.answer = self.method("ready"), self.method("answer")

    def method(self, name):
        handle = SimpleNamespace(remote=lambda *_: type("Call", (), {"method": name}))
        handle.options = lambda **_: handle
        return handle

    def wait(self, calls, timeout):
        return calls[:1], calls[1:]


@pytest.fixture
def failing(tiny_model, monkeypatch):
    def run(method, error):
        def behave(called):
            if called == method:
                raise error

        ray = StandInRay(behave)
        monkeypatch.setattr(ray_replicas, "library", lambda: ray)
        monkeypatch.setattr(ray_replicas, "replicas_for", lambda order: [ray, ray])
        return outcomes(gi.connect(f"ray:local:{tiny_model}", batch_size=2), questions(5))

    return run


def test_a_batch_that_kills_every_replica_fails_and_the_run_goes_on(failing):
    assert ["replicas died" in failure.reason for failure in failing("answer", StandInRay.RayError())] == [
        True
    ] * 5


def test_a_models_own_error_or_the_loss_of_every_replica_stops_the_run(failing):
    with pytest.raises(ModelError, match="On a Ray replica: Out of memory"):
        failing("answer", StandInRay.RayTaskError())
    with pytest.raises(ModelError, match="ray status"):
        failing("ready", StandInRay.RayError("No module named graphicl_utils"))
