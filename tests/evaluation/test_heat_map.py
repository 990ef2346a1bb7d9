import numpy as np
import pytest

import graphicl_utils as gi
from tests.evaluation.conftest import made, ones, other, words

RESULTS = made({"XXXX": ones(20, 60), "1RGR": ones(41, 60), "1'SXX": ones(58, 60)})


def marked(figure):
    """Return the cells with a triangle, and which way each points."""
    lines = figure.axes[0].lines
    return {
        (int(x), int(y)): line.get_marker()
        for line in lines
        if line.get_marker() in "^v"
        for x, y in line.get_xydata()
    }


def test_a_measured_baseline_is_taken_on_the_shared_items():
    figure = gi.heat_map(RESULTS, other("gcn", ones(39, 500)) + other("gcn", ones(41, 500), seed=1))
    assert "66.67% (live: gcn, mean of 2 seeds; on 60 shared items)" in words(figure)
    for way in ("Better", "Worse"):
        assert f"{way} than the baseline: 1 of 3 cells (paired test; Holm's correction; p < 0.05)" in words(
            figure
        )
    assert marked(figure) == {(0, 0): "v", (7, 3): "^"}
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
    assert marked(figure) == {(1, 1): "^"}
    assert figure.axes[0].collections[0].get_array().compressed().tolist() == pytest.approx([0, 35, 0])


def test_a_mark_needs_the_correction():
    results = made({"XXXX": ones(20, 60), "1RXX": ones(26, 60), "1SXX": ones(21, 60)})
    assert marked(gi.heat_map(results)) == {}
    assert marked(gi.heat_map(results, correction=None)) == {(0, 1): "^"}


@pytest.mark.parametrize(("code", "baseline"), [("XXXX", "50.00% (XXXX)"), ("1SXX", "the mean of these")])
def test_one_cell_has_no_test(code, baseline):
    figure = gi.heat_map(made({code: "01"}))
    assert baseline in words(figure) and not figure.legends


def test_other_datasets_have_no_published_cells():
    with pytest.raises(gi.GraphICLError, match="published cells cannot be 'mine'"):
        gi.heat_map(made({"XXXX": "01"}, dataset="mine"), published=True)


def test_better_is_lighter_unless_the_papers_colours_are_wanted():
    def shades(**options):
        figure = gi.heat_map(RESULTS, 0.65, **options)
        return words(figure), figure.axes[0].collections[0].get_facecolors()[[0, 9, 31], :3]

    said, colours = shades()
    assert "better (lighter)" in said and (np.diff(colours @ [0.3, 0.59, 0.11]) > 0.2).all()
    said, colours = shades(published=True)
    assert "better (red)" in said and colours.argmax(axis=1)[[0, 2]].tolist() == [2, 0]


def test_several_runs_share_one_scale_and_each_keeps_its_baseline():
    flat = made({"XXXX": ones(30, 60), "1RGR": ones(33, 60)}, model="flat")
    figure = gi.heat_map([RESULTS, flat])
    left, right = (axes.collections[0] for axes in figure.axes[:2])
    assert left.get_clim() == right.get_clim() == pytest.approx((-100 * 38 / 60, 100 * 38 / 60))
    assert right.get_array().compressed().tolist() == pytest.approx([0, 5])
    assert all(f"Baseline: {level} (XXXX" in words(figure) for level in ("33.33%", "50.00%"))
    with pytest.raises(gi.GraphICLError, match="one heat map at a time"):
        gi.heat_map([RESULTS, flat], published=True)


def test_maps_of_two_models_show_no_digest_for_a_wording_without_a_name():
    runs = [
        gi.recorded.load(name).select(template=["XXXX", "XXGR"]) for name in ("cora-nodes", "cora-nodes-3b")
    ]
    said = words(gi.heat_map(runs))
    assert next(iter(runs[0].runs.values()))["wording"] not in said and "wording v" in said
