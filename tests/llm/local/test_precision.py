"""Lower precisions against float32, and the choice of one for a device."""

import json

import numpy as np
import pytest

import graphicl_utils as gi
from graphicl_utils.llm.base import Request
from tests.fakes import save_tiny_model
from tests.llm.local.test_local import CHOICES, TEXTS, ask, conversation

torch = pytest.importorskip("torch")
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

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
    found, expected = products.Int8(products.round_weight(weight), None)(inputs), inputs @ weight.T
    assert (found - expected).norm() < 0.04 * expected.norm() and found[0].abs().max() < 1e-6


def test_the_default_stays_float32_and_auto_rounds_no_tiny_model(spec):
    default, auto = (gi.connect(spec, device="cpu", dtype=kind) for kind in (None, "auto"))
    assert auto.identity() == default.identity() and auto.dtype == "float32"
    chosen = "int8" if products.has_onednn() else "float32"
    assert weights.choose_dtype("auto", "cpu", auto.chat.config, small=False) == chosen


@pytest.mark.parametrize(("size", "rounded"), [("1.7B", False), ("2b", True)])
def test_auto_rounds_from_two_billion_parameters(tmp_path, size, rounded):
    llm = gi.connect(f"local:{save_tiny_model(tmp_path / f'model-{size}')}", device="cpu", dtype="auto")
    assert (llm.dtype == "int8") == (rounded and products.has_onednn())


def test_a_model_too_small_for_int8_still_trains_in_bfloat16(spec, monkeypatch):
    monkeypatch.setattr(products, "has_onednn", lambda: True)
    monkeypatch.setattr(products, "has_bfloat16", lambda: True)
    assert gi.connect(spec, device="cpu", dtype="auto").copy_for_training().dtype == torch.bfloat16
    assert gi.connect(spec, device="cpu").copy_for_training().dtype == torch.float32


@pytest.mark.model
def test_rounding_does_not_cost_a_model_its_shared_prefixes():
    engines = gi.connect(device="cpu", dtype="int8").engines
    assert engines.for_length(700) is engines.shared


@pytest.mark.parametrize(
    ("native", "architecture", "expected"),
    [(True, "gemma2", "bfloat16"), (False, "llama", "float16"), (False, "gemma3_text", "float32")],
)
def test_a_gpu_gets_a_half_precision_that_it_and_the_model_can_bear(
    monkeypatch, native, architecture, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation
    )
    config = transformers.AutoConfig.for_model(architecture)
    assert weights.choose_device(None) == "cuda"
    assert {weights.choose_dtype(dtype, "cuda", config, False) for dtype in (None, "auto")} == {expected}
    assert gi.connect(dtype="int8").device == "cpu"
    with pytest.raises(gi.GraphICLError, match="CPU only"):
        gi.connect(device="cuda", dtype="int8")


@pytest.mark.parametrize("request_", [SCORING[0], Request(conversation("a"), "generate", max_tokens=4)])
def test_an_overflow_gives_no_reply(tmp_path, request_):
    file = save_tiny_model(tmp_path) / "model.safetensors"
    tensors = {key: tensor * 1000 if "mlp" in key else tensor for key, tensor in load_file(file).items()}
    save_file(tensors, file, {"format": "pt"})
    assert ask(gi.connect(f"local:{tmp_path}", dtype="float32"), [request_])
    llm = gi.connect(f"local:{tmp_path}", dtype="float16")
    with pytest.raises(gi.GraphICLError, match="overflowed"):
        ask(llm, [request_])


def test_rounded_weights_are_kept_and_a_damaged_one_is_made_again(spec, home, monkeypatch):
    first = ask(gi.connect(spec, dtype="int8"), SCORING)
    next(home.glob("rounded/v1/*/lm_head.safetensors")).write_bytes(b"cut")
    rounded = []
    round_weight = products.round_weight
    monkeypatch.setattr(products, "round_weight", lambda weight: rounded.append(1) or round_weight(weight))
    assert ask(gi.connect(spec, dtype="int8"), SCORING) == first and len(rounded) == 1


def test_fp8_weights_keep_their_scales(tmp_path):
    save_tiny_model(
        tmp_path, hidden_size=128, intermediate_size=128, num_key_value_heads=4, initializer_range=0.05
    )
    expected = [reply.scores for reply in ask(gi.connect(f"local:{tmp_path}"), SCORING)]
    tensors = load_file(tmp_path / "model.safetensors")
    for key in [key for key in tensors if key.endswith("proj.weight")]:
        scale = tensors[key].abs().max() / 448
        tensors[key] = (tensors[key] / scale).to(torch.float8_e4m3fn)
        tensors[f"{key}_scale_inv"] = scale.reshape(1, 1)
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for dtype in ("float32", "int8"):
        llm = gi.connect(f"local:{tmp_path}", device="cpu", dtype=dtype)
        assert np.allclose([reply.scores for reply in ask(llm, SCORING)], expected, rtol=0.01)
        assert llm.identity()["quantized"]


def test_experts_count_at_the_size_that_they_keep_in_int8(monkeypatch):
    config = transformers.AutoConfig.for_model(
        "qwen3_moe", num_hidden_layers=48
    )  # About 30 billion parameters.
    monkeypatch.setattr(weights, "free_memory", lambda device: 50e9)
    with pytest.raises(gi.GraphICLError, match="No precision would fit"):
        weights.check_memory("experts", config, "cpu", "int8")


@pytest.mark.parametrize(("free", "advice"), [(600_000, 'dtype="int8" would fit'), (1000, "No precision")])
def test_a_model_that_cannot_fit_is_refused_before_loading(spec, monkeypatch, free, advice):
    monkeypatch.setattr(weights, "free_memory", lambda device: free)
    monkeypatch.delattr(weights, "load_cached_first")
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
