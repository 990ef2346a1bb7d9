"""What a sweep shows in a terminal."""

import sys

import graphicl_utils as gi
from tests.fakes import FakeLLM


def test_the_bar_opens_only_after_the_first_prompts_are_built(toy, capsys):
    def slow_to_start(graph, anchor, candidates):
        print("embedding", file=sys.stderr)
        return graph.degrees()[candidates]

    gi.sweep(gi.NodeClassification(toy, selectors={"D": slow_to_start}), FakeLLM(), "XXGD", n=1)
    before, after = capsys.readouterr().err.split("embedding")
    assert before == "" and "0/1" in after and "waiting for the model" in after
