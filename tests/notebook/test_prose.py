"""The sentences that the lessons' answers are made of."""

import pytest

import graphicl_utils as gi
from graphicl_utils.notebook import lessons, prose
from tests.evaluation.conftest import made, ones, other
from tests.fakes import FakeLLM


@pytest.mark.parametrize(
    ("right", "verdict"), [(55, "beats"), (32, "cannot be told apart from"), (10, "loses to")]
)
def test_the_verdict_follows_the_paired_interval(right, verdict):
    said = prose.versus(made({"1SXX": ones(right, 60)}), other("gcn", ones(30, 60)), "the GCN")
    assert said.startswith(f"**{verdict}** the GCN, with {right / 60:.1%} against 50.0% (95% interval")


def test_a_score_names_its_interval_and_its_source():
    results = made({"XXXX": ones(84, 200)}, model="maker/small")
    assert prose.score(results) == "42.0% (95% interval 35.4 to 48.9)"
    assert prose.about(results) == "small on 200 test nodes of cora (live)"


def test_several_templates_are_refused_rather_than_one_taken():
    results = made({"XXXX": "0110", "1SXX": "1110"})
    with pytest.raises(gi.GraphICLError, match="Choose one"):
        prose.score(results)
    with pytest.raises(gi.GraphICLError, match="Choose one"):
        prose.versus(results, other("gcn", "1100"), "the GCN")


def test_a_users_text_stays_text(monkeypatch):
    shown = []
    monkeypatch.setattr(prose, "display", lambda bundle, raw: shown.append(bundle["text/html"]))
    prose.say("**On** <img src=x>, `1'SXX`")
    assert "<p><b>On</b> &lt;img src=x&gt;, <code>1'SXX</code></p>" in shown[0]


def test_only_the_very_same_sweep_counts_as_recorded(cora):
    task = gi.NodeClassification(cora)
    assert lessons.recorded_n(task, None) == len(gi.recorded.load("cora-nodes").items)
    assert len(lessons.recording(task, ["XXXX"], 7)) == 7
    assert lessons.recorded_n(task, None, recorded=False) == 0
    assert lessons.recorded_n(task, FakeLLM()) == lessons.recorded_n(task.replace(seed=1), None) == 0
