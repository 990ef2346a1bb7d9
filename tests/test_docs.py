"""The manual's links lead somewhere, and its first examples run."""

import re

import pytest

import graphicl_utils as gi
from graphicl_utils.datasets.embeddings import _tfidf
from tests.conftest import ROOT
from tests.fakes import FakeLLM

PAGES = [
    ROOT / "README.md",
    ROOT / "data/README.md",
    *ROOT.glob("docs/*.md"),
    *ROOT.glob("notebooks/*.ipynb"),
]


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/further.md"])
def test_examples_run(page, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gi, "connect", lambda spec: FakeLLM(), raising=False)
    monkeypatch.setattr(gi, "load", lambda name: toy, raising=False)
    monkeypatch.setattr("graphicl_utils.datasets.embeddings._encode", lambda texts, model: _tfidf(texts))
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S):
        exec(block, names)
    assert len(names["results"]) > 0


def test_the_wording_example_loads(toy, tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/wording.md").read_text(encoding="utf-8"), re.S)[1]
    (tmp_path / "my.toml").write_text(example)
    assert gi.LinkPrediction(toy, wording=tmp_path / "my.toml").choices == ["0", "1"]
