"""The real SDK against a loopback Batch API."""

import json
import subprocess
import sys
import warnings
from collections import Counter

import pytest

import graphicl_utils as gi
from graphicl_utils.errors import DataError, ModelError, SettingError
from graphicl_utils.llm.openai import batch, jobs
from tests.conftest import ROOT

from .batch_server import BatchServer
from .server import completion, error, outcomes, pick, questions, text_of

PRICES = {"input_price": 2.5, "output_price": 10}
CREATE = ("POST", "/v1/batches")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(batch, "PAUSE", 0)
    monkeypatch.setattr(batch, "MOST_REQUESTS", 4)
    with BatchServer() as running:
        running.respond = lambda body: completion(body, text_of(body))
        yield running


@pytest.fixture
def sweep(task, server, connect):
    server.respond = lambda body: pick(body, task.graph.classes)

    def run(n=10, batch=True, **options):
        with warnings.catch_warnings(action="ignore"):
            return gi.sweep(task, connect(batch=batch), "XXXX", n=n, progress=False, **options)

    return run


@pytest.fixture
def records(home):
    return lambda: sorted(home.glob("runs/batches/*/*.json"))


def interrupt(*_):
    raise KeyboardInterrupt


def leave_pending(sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(batch.time, "sleep", interrupt)
        assert sweep().stopped == "interrupted"


def assert_paid_once(server, count):
    assert list(Counter(server.accepted).values()) == [1] * count


def test_answers_in_any_order_meet_their_prompts(server, connect, records):
    requests = questions(10)
    assert [reply.text for reply in outcomes(connect(batch=True), requests)] == [
        f"Question {n}" for n in range(10)
    ]
    assert [len(lines) for lines in server.lines.values()] == [4, 4, 2] and not records()
    assert [text_of(body) for body in server.bodies] == ["Say OK."]


def test_files_keep_to_the_size_limit_and_memory_to_its_own(server, connect, monkeypatch):
    monkeypatch.setattr(batch, "MOST_BYTES", 700)
    monkeypatch.setattr(batch, "HELD", 6 * len("Question 0"))
    taken, answered = [], 0
    for found in connect(batch=True).run(taken.append(r) or r for r in questions(15)):
        assert len(taken) - answered <= 6
        answered += len(found)
    assert answered == 15 and all(len(server.files[b.input_file_id]) <= 700 for b in server.batches.values())


def test_batch_and_plain_runs_share_their_replies(sweep, server, tmp_path):
    sweep(3, batch=False)
    table = sweep().predictions
    assert len(server.accepted) == 7
    server.bodies.clear()
    assert sweep(batch=False).predictions.equals(table) and not server.bodies
    assert sweep(batch=False, store=tmp_path / "own.sqlite").predictions.equals(table)


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_batch_that_ends_early_gives_what_it_has_and_the_rest_is_sent_again(sweep, server, records, ending):
    server.endings = [(ending, 0.5), (ending, 0)]
    table = sweep(8).predictions
    assert table["status"].value_counts().to_dict() == {"failed": 6, "ok": 2}
    assert all(ending in reason for reason in table.loc[table["status"] == "failed", "error"])
    assert (sweep(8).predictions["status"] == "ok").all()
    assert len(server.billed) == len(set(server.billed)) == 8 and not records()


def test_a_bad_line_costs_only_its_own_prompt(server, connect):
    answers = {
        "Question 0": error(429, code="insufficient_quota"),
        "Question 1": error(400, code="context_length_exceeded"),
        "Question 2": (200, {"choices": []}),
    }
    server.respond = lambda body: answers.get(text_of(body)) or completion(body)
    broke, long, odd, good = outcomes(connect(batch=True), questions(4))
    assert "credit" in broke.reason and "too long" in long.reason and odd.reason and good.text == "yes"


def test_a_smaller_run_leaves_the_rest_of_a_batch_for_a_larger_one(sweep, server, records, monkeypatch):
    leave_pending(sweep, monkeypatch)
    assert len(records()) == 3 and len(sweep(2)) == 2
    assert (sweep(12).predictions["status"] == "ok").all() and not records()
    assert_paid_once(server, 12)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("stop_at", range(1, 5))
def test_a_run_that_dies_around_any_note_submits_nothing_twice(sweep, server, monkeypatch, stop_at, saved):
    save, calls = jobs.Job.save, []

    def dying(job):
        calls.append(job)
        if len(calls) != stop_at or saved:
            save(job)
        if len(calls) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(jobs.Job, "save", dying)
    assert sweep().stopped == "interrupted"
    assert (sweep().predictions["status"] == "ok").all()
    assert_paid_once(server, 10)


@pytest.mark.slow
def test_a_process_killed_as_its_batch_is_made_finds_it_again(sweep, server):
    code = (
        "import graphicl_utils as gi; task = gi.NodeClassification(gi.load('toy'), embeddings='tfidf');"
        f"gi.sweep(task, gi.connect('openai:m', base_url='{server.url}', batch=True), 'XXXX', n=10)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as process:
        server.interfere = lambda *call: process.kill() if call == (*CREATE, True) else None
    assert len(server.accepted) == 10
    assert (sweep().predictions["status"] == "ok").all() and len(server.batches) == 1


@pytest.mark.parametrize("made", [False, True])
def test_a_lost_answer_to_the_creation_makes_no_second_batch(sweep, server, made):
    faults = [error(504)]
    server.interfere = lambda *call: faults.pop() if faults and call == (*CREATE, made) else None
    assert (sweep().predictions["status"] == "ok").all() and not faults
    assert_paid_once(server, 10)


def test_an_outage_is_waited_out_for_a_while(server, connect, records):
    faults = [error(503)] * 5
    server.interfere = lambda method, path, done: faults.pop() if faults and method == "GET" else None
    with pytest.raises(ModelError, match="run again to collect"):
        outcomes(connect(batch=True, max_retries=0, patience=2), questions(3))
    assert outcomes(connect(batch=True, max_retries=0), questions(3))[2].text == "Question 2"
    assert_paid_once(server, 3)


def test_a_full_queue_is_fed_as_it_empties(server, connect):
    server.queue_limit = 3
    assert [reply.text for reply in outcomes(connect(batch=True), questions(9))][::8] == [
        "Question 0",
        "Question 8",
    ]
    assert_paid_once(server, 9)


def test_a_queue_that_takes_nothing_is_reported(server, connect, records):
    server.queue_limit = 0
    with pytest.raises(ModelError, match="Enqueued token limit"):
        outcomes(connect(batch=True), questions(5))
    assert not records()


def test_what_the_model_refuses_is_left_out_and_still_noted_after_a_restart(sweep, server, monkeypatch):
    server.respond = lambda body: (
        error(400, param="temperature") if "temperature" in body else completion(body)
    )
    leave_pending(sweep, monkeypatch)
    [run] = sweep(12).runs.values()
    assert len(server.billed) == 12 and "not greedy" in str(run["notes"])
    assert list(run["notes"].values()) == [12]


def test_the_record_has_a_version_and_no_key_or_prompt(server, connect, records, monkeypatch):
    monkeypatch.setattr(batch.time, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        outcomes(connect(batch=True, api_key="sk-not-a-real-key"), questions(2))
    [path] = records()
    text = path.read_text(encoding="utf-8")
    assert json.loads(text)["version"] == 1 and "sk-" not in text and "Question" not in text
    for damaged in (text[:-9], json.dumps(json.loads(text) | {"version": 2})):
        path.write_text(damaged, encoding="utf-8")
        with pytest.raises(DataError, match=path.name):
            outcomes(connect(batch=True), questions(2))
    assert len(server.batches) == 1


@pytest.mark.parametrize("noted", [True, False])
def test_a_batch_that_this_key_cannot_see_is_not_sent_again(sweep, server, records, monkeypatch, noted):
    leave_pending(sweep, monkeypatch)
    for job in [] if noted else map(jobs.Job.read, records()):
        job.batch = None
        job.save()
    server.batches.clear()
    server.files.clear()
    with pytest.raises(ModelError, match="the key that submitted it"):
        sweep()
    assert len(records()) == 3 and not server.batches


def test_a_second_run_is_told_of_the_first(server, connect):
    first = connect(batch=True).run(questions(6))
    next(first)
    with pytest.raises(ModelError, match="Another run"):
        outcomes(connect(batch=True), questions(6))
    first.close()


def test_estimates_and_budgets_charge_half(task, sweep, server, connect):
    whole, half = (gi.estimate(task, connect(batch=on), "XXXX", n=4, **PRICES) for on in (False, True))
    assert half.cost == half.templates["cost"][0] == whole.cost / 2 > 0 and "half price" in repr(half)
    budget = gi.Budget(1, **PRICES)
    table = sweep(budget=budget).predictions
    listed = (2.5 * table["prompt_tokens"].sum() + 10 * table["completion_tokens"].sum()) / 1e6
    assert budget.spent["cost"] == pytest.approx(listed / 2)
    with pytest.raises(SettingError, match="without batch=True"):
        gi.estimate(task, connect(batch=True), n=1, pilot=2)
