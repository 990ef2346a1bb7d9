import pytest

import graphicl_utils as gi
from tests.evaluation.conftest import made, ones, other, words

RESULTS = made({"XXXX": ones(20, 60), "1RGR": ones(41, 60), "1'SXX": ones(58, 60)})


def starred(figure):
    (stars,) = [line for line in figure.axes[0].lines if line.get_marker() == "*"]
    return {(int(x), int(y)) for x, y in stars.get_xydata()}


def test_a_measured_baseline_is_taken_on_the_shared_items():
    figure = gi.heat_map(RESULTS, other("gcn", ones(39, 500)) + other("gcn", ones(41, 500), seed=1))
    assert "66.67% (live: gcn, mean of 2 seeds; on 60 shared items)" in words(figure)
    assert "2 of 3 cells (paired test; Holm's correction; p < 0.05)" in words(figure)
    assert starred(figure) == {(0, 0), (7, 3)}
    assert [text.get_text() for text in figure.axes[0].texts] == ["33.3", "68.3", "96.7"]


def test_published_numbers_are_labelled():
    figure = gi.heat_map(RESULTS, gi.published.value("cora", "gcn", features="bow"), published=True)
    shown = words(figure)
    assert "88.19% (published, Table 10: GCN, bow features, supervised)" in shown
    assert "1RGR: 83.58% published (Table 1, LLaMA3-70B-Instruct); 68.3% here (live)" in shown
    assert "1SCP: 83.21% published (Table 1, LLaMA3-70B-Instruct); not run here" in shown
    assert len(figure.axes[0].patches) == len(figure.axes[0].texts) == 3


def test_each_cell_meets_its_own_vote():
    figure = gi.heat_map(
        RESULTS, made({"1RGR": ones(20, 60), "1'SXX": ones(58, 60)}, method="vote", model="")
    )
    assert starred(figure) == {(1, 1)}
    assert figure.axes[0].collections[0].get_array().compressed().tolist() == pytest.approx([0, 35, 0])


def test_a_star_needs_the_correction():
    results = made({"XXXX": ones(20, 60), "1RXX": ones(26, 60), "1SXX": ones(21, 60)})
    assert starred(gi.heat_map(results)) == set()
    assert starred(gi.heat_map(results, correction=None)) == {(0, 1)}


@pytest.mark.parametrize(("code", "baseline"), [("XXXX", "50.00% (XXXX)"), ("1SXX", "the mean of these")])
def test_one_cell_has_no_test(code, baseline):
    figure = gi.heat_map(made({code: "01"}))
    assert baseline in words(figure) and not figure.legends


def test_other_datasets_have_no_published_cells():
    with pytest.raises(gi.GraphICLError, match="published cells cannot be 'mine'"):
        gi.heat_map(made({"XXXX": "01"}, dataset="mine"), published=True)
