"""What a bundle holds besides wheels, and what `graphicl check` says."""

import json
import shutil
import socket

import numpy as np
import pytest

import graphicl_utils as gi
from graphicl_utils.cli import main
from graphicl_utils.cli.bundling import Bundle, models
from graphicl_utils.cli.commands import check
from graphicl_utils.cli.installing import manifest
from graphicl_utils.cli.installing.environment import Environment
from graphicl_utils.datasets import embeddings
from graphicl_utils.errors import DataError, SettingError
from graphicl_utils.llm.base import Reply
from graphicl_utils.runs.store import Store

MODEL, REVISION = "some/model", "a" * 40


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An empty model cache, and no way to reach a network."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(socket, name, lambda *address, **_: pytest.fail(f"looked for {address}"))
    return tmp_path / "hub"


@pytest.fixture
def snapshot(hub):
    repository = hub / "models--some--model"
    folder = repository / "snapshots" / REVISION
    for made in (folder, repository / "refs"):
        made.mkdir(parents=True)
    (repository / "refs" / "main").write_text(REVISION)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (repository / name).write_text("{}")
        try:
            (folder / name).symlink_to(repository / name)
        except OSError:  # Windows keeps plain files instead.
            shutil.copy(repository / name, folder / name)
    return folder


@pytest.fixture
def bundle(fresh, tmp_path):
    return Bundle(fresh, tmp_path / "stick")


def test_private_files_stay_behind_and_recorded_results_go(fresh, tmp_path):
    for name in (".env", "keys.txt", "data/runs/own.parquet", "data/recorded/a.parquet", "notebooks/.env"):
        (fresh / name).parent.mkdir(parents=True, exist_ok=True)
        (fresh / name).write_text("x")
    folder = Bundle(fresh, tmp_path / "stick").folder
    copied = [path.name for path in folder.rglob("*") if path.is_file() and path.read_bytes() == b"x"]
    assert copied == ["a.parquet"]


def test_a_second_run_brings_the_kit_up_to_date(fresh, bundle):
    (fresh / "graphicl_utils" / "cli" / "launcher.py").unlink()
    text = (fresh / "requirements.txt").read_text().replace("alpha==1", "alpha==2")
    (fresh / "requirements.txt").write_text(text)
    Bundle(fresh, bundle.folder)
    assert (bundle.folder / "requirements.txt").read_text() == text
    assert not (bundle.folder / "graphicl_utils" / "cli" / "launcher.py").exists()


@pytest.mark.parametrize("place", [".", "..", "notebooks/stick", "../occupied"])
def test_a_folder_that_would_be_harmed_is_refused(fresh, place):
    (fresh.parent / "occupied").mkdir()
    (fresh.parent / "occupied" / "README.md").write_text("mine")
    with pytest.raises(SettingError, match="Name a new folder"):
        Bundle(fresh, fresh / place)
    assert not (fresh / place / manifest.NAME).exists()


def test_cora_and_its_embeddings_load_from_the_bundle_alone(bundle, cora, monkeypatch, tmp_path):
    for number, (path, texts) in enumerate(embeddings.chunk_files(cora.texts(), MODEL)):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.full((len(texts), 2), number, np.float32))
    vectors = embeddings.embed(cora, MODEL)
    bundle.add_dataset("cora", [MODEL])
    monkeypatch.setenv("GRAPHICL_HOME", str(bundle.folder / "data"))
    monkeypatch.setenv("GRAPHICL_MIRROR", str(tmp_path / "empty-mirror"))
    assert np.array_equal(embeddings.embed(gi.load("cora"), MODEL), vectors)


def test_a_model_keeps_its_name_and_revision_without_links(bundle, snapshot, monkeypatch):
    bundle.add_model(MODEL)
    assert not any(path.is_symlink() for path in bundle.folder.rglob("*"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(bundle.folder / manifest.MODELS))
    assert models.cached(MODEL).is_relative_to(bundle.folder)
    assert models.cached(MODEL).name == REVISION


def test_a_model_that_lacks_a_shard_is_not_present(snapshot):
    shards = {"weight_map": {"a": "model.safetensors", "b": "second.safetensors"}}
    (snapshot / "model.safetensors.index.json").write_text(json.dumps(shards))
    assert models.cached(MODEL) is None


def test_replies_are_added_to_those_already_bundled(bundle):
    path = bundle.folder / "data" / "runs" / "replies.sqlite"
    with Store() as own, Store(path) as bundled:
        own.put([("new", Reply("one"))])
        bundled.put([("old", Reply("two"))])
        bundle.add_replies()
        assert {key: reply.text for key, reply in bundled.get(["new", "old"]).items()} == {
            "new": "one",
            "old": "two",
        }


def test_one_failed_part_loses_no_other_and_check_says_so(bundle, snapshot, capsys):
    bundle.add_dataset("cora", [])
    bundle.add_model(MODEL)
    bundle.save(complete=not bundle.failed)
    assert bundle.failed == ["Dataset cora"]
    assert manifest.read(bundle.folder).models == [MODEL]
    check.before_install(Environment(bundle.folder))
    assert "not finished" in capsys.readouterr().out


def test_check_notices_a_copy_cut_short_and_the_wrong_python(bundle, snapshot, capsys):
    bundle.add_model(MODEL)
    bundle.manifest.targets["windows-3.99"] = []
    bundle.save(complete=not bundle.failed)
    next(bundle.folder.rglob("model.safetensors")).write_text("")
    check.before_install(Environment(bundle.folder))
    said = capsys.readouterr().out
    assert "1 absent or cut short" in said
    assert "wheels for windows-3.99" in said


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 2, "new": 1}', "newer version"), ("{", "damaged")]
)
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, text, message):
    (tmp_path / manifest.NAME).write_text(text)
    with pytest.raises(DataError, match=message):
        manifest.read(tmp_path)


@pytest.mark.parametrize(
    "mistake",
    [
        ["--platform", "widows"],
        ["--python", "3.9"],
        ["--datasets", "corra"],
        ["--models", "openai:gpt-4o"],
        ["--extras", "vllm"],
        ["--extras", "gnn", "--without-torch"],
    ],
)
def test_a_mistaken_name_shows_before_anything_is_written(tmp_path, capsys, mistake):
    assert main(["bundle", str(tmp_path / "stick"), *mistake]) == 1
    assert mistake[1] in capsys.readouterr().err
    assert not (tmp_path / "stick").exists()


def test_check_says_what_works_without_torch_and_downloads_nothing(monkeypatch, home, capsys):
    found = check.find_spec
    monkeypatch.setattr(check, "find_spec", lambda module: module != "torch" and found(module))
    # Damaged files would be fetched afresh by gi.load, here from a mirror that must not be called.
    monkeypatch.setenv("GRAPHICL_MIRROR", "http://127.0.0.1:1")
    (home / "downloads" / "cora").mkdir(parents=True)
    from graphicl_utils.datasets.publishers.cora import CORA

    for file in CORA.sources[0].files:
        (home / "downloads" / "cora" / file.name).write_text("cut")
    assert main(["check"]) == 0
    findings, _, abilities = capsys.readouterr().out.partition("Works here")
    works, _, fails = abilities.partition("Does not work")
    for line in ("MISSING  PyTorch", "setup --torch", "MISSING  Dataset cora", "ok       Dataset toy"):
        assert line in findings
    assert "TF-IDF" in works
    assert "the local model" in fails
