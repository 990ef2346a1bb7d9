import re

import pytest

import graphicl_utils as gi
from graphicl_utils.datasets import DATASETS


def test_every_table_has_its_cells():
    rows = gi.published.table()
    sizes = {1: 144, 2: 66, 3: 24, 4: 6, 5: 6, 6: 12, 7: 6, 8: 24, 9: 9, 10: 156, 11: 78, 12: 21}
    assert rows["table"].value_counts().to_dict() == sizes
    assert set(rows["origin"]) == {"published"}
    assert {"LLaGA-ND", "LLaGA-HO", "GraphGPT", "GraphPrompter", "GraphTranslator"} <= set(rows["method"])
    blank = rows[rows["accuracy"].isna() & ~rows["table"].isin([8, 9])]
    assert blank["note"].str.startswith("Printed as").all()


def test_printed_gains_follow_from_the_accuracies():
    rows = gi.published.table(1, 2).dropna(subset="gain")
    best = gi.published.table(1).query("method == 'GraphICL-S1'").groupby("dataset")["accuracy"].max()
    assert len(rows) == 139
    assert (rows["dataset"].map(best) / rows["accuracy"] - 1 - rows["gain"]).abs().max() < 0.0002


def test_table_9_agrees_with_the_datasets_own_records():
    for row in gi.published.table(9).itertuples():
        assert DATASETS[row.dataset].published == (row.nodes, row.edges, row.classes)


def test_figure_3_has_only_the_cells_in_the_text():
    cells = gi.published.figure3().set_index("template")["accuracy"].to_dict()
    assert cells == {"XXXX": 0.9194, "2SCS": 0.9318, "2SCR": 0.9305}


def test_inconsistencies_are_kept_and_noted():
    first, tenth = (gi.published.value("cora", "gcn", features="bert", table=number) for number in (1, 10))
    assert (first.accuracy, tenth.accuracy) == (0.7508, 0.869)
    assert "86.90" in first.note and "75.08" in tenth.note
    assert "exchanged" in gi.published.value("sports", "gcn", table=1, setting="semi-supervised").note


@pytest.mark.parametrize(
    ("arguments", "accuracy"),
    [
        ({"dataset": "PubMed", "method": "GraphSAGE", "features": "GIA"}, 0.9018),
        ({"dataset": "cora", "method": "GraphICL-S1", "model": "llama3"}, 0.8358),
        ({"dataset": "computers", "template": "1’sxx"}, 0.8706),
        ({"dataset": "cora", "method": "llaga-ho", "task": "link"}, 0.8682),
        ({"dataset": "cora", "template": "1RGR", "cot": True}, 0.7841),
    ],
)
def test_one_value(arguments, accuracy):
    assert float(gi.published.value(**arguments)) == accuracy


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gi.published.value("cora", "gcn"), "table= or features="),
        (lambda: gi.published.value("cora", "gnc"), "Did you mean 'gcn'"),
        (lambda: gi.published.value("cora", "graphgpt", table=1), "Printed as NA"),
        (lambda: gi.published.value("pubmed", template="1RXX"), "template cannot be"),
        (lambda: gi.published.table(13), "cannot be 13"),
    ],
)
def test_what_the_paper_does_not_settle_is_refused(call, message):
    with pytest.raises(gi.GraphICLError, match=re.escape(message)):
        call()


def test_changing_a_copy_leaves_the_table_alone():
    rows = gi.published.table()
    rows.loc[:, "accuracy"] = 0.0
    assert gi.published.table(4)["accuracy"].max() == 0.91
