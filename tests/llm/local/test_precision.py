"""Lower precisions against float32, and the choice of one for a device."""

import numpy as np
import pytest

import graphicl_utils as gi
from graphicl_utils.llm.base import Request
from tests.fakes import save_tiny_model
from tests.llm.local.test_local import CHOICES, TEXTS, ask, conversation

torch = pytest.importorskip("torch")
from graphicl_utils.llm.local import products, weights  # noqa: E402

SCORING = [Request(conversation(text), "score", CHOICES, "Category:") for text in TEXTS]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    shape = {"hidden_size": 128, "intermediate_size": 192, "initializer_range": 0.05, "attention_bias": True}
    return f"local:{save_tiny_model(tmp_path_factory.mktemp('model'), tie_word_embeddings=True, **shape)}"


@pytest.mark.parametrize(("dtype", "onednn"), [("bfloat16", True), ("int8", True), ("int8", False)])
def test_a_lower_precision_shares_prefixes_and_stays_near_float32(spec, dtype, onednn, monkeypatch):
    if not onednn:
        monkeypatch.setattr(products, "has_onednn", lambda: False)
    low, exact = (gi.connect(spec, device="cpu", dtype=kind) for kind in (dtype, "float32"))
    found, expected = (np.array([reply.scores for reply in ask(llm, SCORING)]) for llm in (low, exact))
    assert np.abs(found / expected - 1).max() < 0.005 and not np.array_equal(found, expected)
    assert low.engines.for_length(700) is low.engines.shared
    (written,) = ask(low, [Request(conversation("a"), "generate", max_tokens=4)])
    assert written.completion_tokens == 4


@pytest.mark.parametrize("aligned", [False, True])
def test_int8_survives_a_huge_input_channel(aligned):
    """With huge weights on the same channel, a row scaled to its largest value overflows without VNNI."""
    torch.manual_seed(0)
    inputs, weight = torch.randn(9, 512), torch.randn(64, 512)
    inputs[:, 5] *= 30
    weight[:, 5] *= 30 if aligned else 0
    inputs[0] = 0
    found, expected = products.Int8(weight, None)(inputs), inputs @ weight.T
    assert (found - expected).norm() < 0.04 * expected.norm() and found[0].abs().max() < 1e-6


def test_the_default_stays_float32_and_auto_is_stored_as_what_it_chose(spec):
    assert gi.connect(spec, device="cpu").identity()["dtype"] == "float32"
    chosen = "int8" if products.has_onednn() else "float32"
    auto, named = (gi.connect(spec, device="cpu", dtype=kind) for kind in ("auto", chosen))
    assert auto.identity() == named.identity()


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float16")])
def test_a_gpu_gets_bfloat16_only_where_it_is_not_emulated(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation
    )
    assert weights.choose(None, None) == weights.choose(None, "auto") == ("cuda", expected)
    assert weights.choose(None, "int8") == ("cpu", "int8")
    with pytest.raises(gi.GraphICLError, match="CPU only"):
        weights.choose("cuda", "int8")


@pytest.mark.parametrize(("free", "advice"), [(600_000, 'dtype="int8" would fit'), (1000, "No precision")])
def test_a_model_that_cannot_fit_is_refused_before_loading(spec, monkeypatch, free, advice):
    monkeypatch.setattr(weights, "free_memory", lambda device: free)
    monkeypatch.delattr(weights, "load")
    with pytest.raises(gi.GraphICLError, match=advice):
        ask(gi.connect(spec, device="cpu"), SCORING)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_is_explained(spec, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(weights, "load", fail)
    with pytest.raises(gi.GraphICLError, match="ran out of memory"):
        ask(gi.connect(spec, device="cpu"), SCORING)


def test_an_architecture_that_cannot_take_int8_says_so(tmp_path):
    llm = gi.connect(f"local:{save_tiny_model(tmp_path, 'mamba', state_size=4)}", dtype="int8")
    with pytest.raises(gi.GraphICLError, match="cannot run in int8"):
        ask(llm, SCORING)
