"""The local backend against one plain forward pass for each prompt and class."""

import subprocess
import sys
import weakref
from contextlib import nullcontext

import pytest

import graphicl_utils as gi
from graphicl_utils.llm.base import Request
from graphicl_utils.llm.local.tree import Tree
from tests.fakes import CHAT_TEMPLATE, save_tiny_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Names that share their first tokens, and that begin one another.
CHOICES = ("Video", "Video Surveillance", "Type 1", "Type 2")
TEXTS = ["a", "shared start " * 20 + "one", "shared start " * 20 + "two " * 60, "shared stop", "ü 中 " * 9]


def conversation(text):
    return [{"role": "system", "content": "Sort this."}, {"role": "user", "content": text}]


def ask(llm, requests):
    replies = {id(request): reply for batch in llm.run(requests) for request, reply in batch}
    return [replies[id(request)] for request in requests]


class Plain:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def ids(self, messages, more=""):
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return self.tokenizer(text + more, add_special_tokens=False)["input_ids"]

    @torch.inference_mode()
    def score(self, messages, choice):
        ids = [*self.ids(messages, f"Category: {choice}"), self.tokenizer.eos_token_id]
        logs = self.model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(float(logs[i - 1, ids[i]]) for i in range(len(self.ids(messages, "Category:")), len(ids)))

    def generate(self, messages, limit):
        ids = torch.tensor([self.ids(messages)])
        output = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, do_sample=False
        )
        return self.tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(
    ("architecture", "settings", "shares"),
    [
        ("llama", {}, True),
        ("llama", {"num_key_value_heads": 4, "head_dim": 16, "tie_word_embeddings": True}, True),
        ("llama", {"attention_bias": True}, True),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}, True),
        ("smollm3", {"no_rope_layers": [1, 0]}, True),
        ("qwen3", {"head_dim": 8}, True),
        ("gpt2", {}, True),
        ("gpt_neox", {}, True),
        ("mistral", {"sliding_window": 40}, True),
        ("gemma2", {"sliding_window": 40, "head_dim": 8}, True),
        ("gemma3_text", {"sliding_window": 40, "head_dim": 8, "sliding_window_pattern": 2}, True),
        ("bloom", {}, False),
        ("mamba", {"state_size": 4}, False),
    ],
)
def test_scores_and_generations_match_plain_passes(tmp_path, architecture, settings, shares):
    folder = save_tiny_model(tmp_path / "model", architecture, **settings)
    llm, plain = gi.connect(f"local:{folder}", device="cpu"), Plain(folder)
    with nullcontext() if shares else pytest.warns(gi.GraphICLWarning, match="cannot share"):
        assert (llm.engines.for_length(700) is llm.engines.shared) == shares
    scoring = [Request(conversation(text), "score", CHOICES, "Category:") for text in TEXTS]
    for request, reply in zip(scoring, ask(llm, scoring), strict=True):
        assert reply.scores == pytest.approx([plain.score(request.messages, c) for c in CHOICES], abs=1e-3)
    writing = [Request(conversation(text), "generate", max_tokens=3 + 2 * n) for n, text in enumerate(TEXTS)]
    expected = [plain.generate(request.messages, request.max_tokens) for request in writing]
    assert [reply.text for reply in ask(llm, writing)] == expected


@pytest.mark.model
def test_the_default_model_matches_plain_passes():
    llm = gi.connect(device="cpu")
    plain = Plain(llm.name)
    scoring = [Request(conversation(text), "score", CHOICES[:3], "Category:") for text in TEXTS[1:4]]
    for request, reply in zip(scoring, ask(llm, scoring), strict=True):
        assert reply.scores == pytest.approx(
            [plain.score(request.messages, c) for c in CHOICES[:3]], abs=1e-3
        )
    writing = [
        Request([{"role": "user", "content": text}], "generate", max_tokens=12) for text in ("2+2=", "A tale")
    ]
    replies = ask(llm, writing)
    assert [reply.text for reply in replies] == [plain.generate(request.messages, 12) for request in writing]
    assert replies[1].finish == "length" and llm.engines.for_length(4000) is llm.engines.shared


def test_waiting_prompts_and_remembered_prefixes_change_no_answer(tmp_path):
    folder = save_tiny_model(tmp_path / "model")
    texts = [f"{'shared ' * 9 * (n % 3)}{n}{' own' * n}" for n in range(30)]
    scoring = [
        Request(conversation(text), "score", CHOICES, "Category:", group=n) for n, text in enumerate(texts)
    ]
    writing = [Request(conversation(text), "generate", max_tokens=1 + n % 7) for n, text in enumerate(texts)]
    llm = gi.connect(f"local:{folder}", device="cpu", batch_size=4)
    plain = gi.connect(f"local:{folder}", device="cpu", share_prefixes=False)
    assert ask(llm, writing) == ask(plain, writing) and plain.engines.shared.tokens_computed == 0
    for reply, expected in zip(ask(llm, scoring), ask(plain, scoring), strict=True):
        assert reply.scores == pytest.approx(expected.scores, abs=1e-3)


def test_an_engine_that_disagrees_with_the_plain_one_gives_way(tmp_path, monkeypatch):
    monkeypatch.setattr(Tree, "sees", lambda self, queries, keys: keys <= queries[:, None])
    folder = save_tiny_model(tmp_path / "model")
    scoring = [Request(conversation(text), "score", CHOICES, "Category:") for text in TEXTS]
    expected = [Plain(folder).score(scoring[-1].messages, choice) for choice in CHOICES]
    assert ask(gi.connect(f"local:{folder}"), scoring)[-1].scores == pytest.approx(expected, abs=1e-3)


def test_the_engines_are_compared_once_for_each_architecture(tmp_path):
    def tokens_at_start(name, **settings):
        folder = save_tiny_model(tmp_path / name, **settings)
        return gi.connect(f"local:{folder}", device="cpu").engines.shared.tokens_computed

    assert tokens_at_start("first") > 0
    assert tokens_at_start("alike") == 0
    assert tokens_at_start("other", attention_bias=True) > 0


def test_the_last_mlp_reads_only_the_tokens_that_are_scored(tmp_path):
    engine = gi.connect(f"local:{save_tiny_model(tmp_path / 'model')}", device="cpu").engines.shared
    lengths = []
    for layer in engine.model.model.layers:
        layer.mlp.down_proj.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    engine.score([(list(range(20, 60)), [[5, 6]])])
    assert lengths == [41, 2]


def test_a_constrained_reply_is_the_likeliest_choice(tmp_path):
    llm, choices = gi.connect(f"local:{save_tiny_model(tmp_path / 'model')}"), ("aa", "bb", "cc", "dd")
    scored, chosen = (
        ask(llm, [Request(conversation(text), answer, choices) for text in TEXTS])
        for answer in ("score", "choice")
    )
    assert [reply.text for reply in chosen] == [choices[r.scores.index(max(r.scores))] for r in scored]
    assert {reply.scores for reply in chosen} == {None}


def test_fixed_demonstrations_before_the_anchor_are_read_once_for_all_items(tmp_path, toy):
    llm = gi.connect(f"local:{save_tiny_model(tmp_path / 'model')}", device="cpu", batch_size=1)
    task, engine, computed = gi.NodeClassification(toy), llm.engines.shared, {}
    for code in ("XXGP+T", "XXGP+LT"):
        before = engine.tokens_computed
        gi.sweep(task, llm, code, progress=False)
        computed[code] = engine.tokens_computed - before
    examples = sum(len(part.text) for part in task.prompt(task.test[0], "XXGP").parts if part.label)
    assert computed["XXGP+T"] - computed["XXGP+LT"] > examples * (len(task.test) - 1)


def test_a_tree_holds_each_prefix_once():
    sequences = [[1, 2, 3], [1, 2], [1, 4], [5], [1, 2, 3]]
    tree = Tree(sequences)
    assert len(tree) == 5 and [tree.tokens[path].tolist() for path in tree.paths] == sequences


def test_a_sweep_computes_shared_prefixes_once_and_a_second_loads_no_weights(tmp_path, toy):
    spec, task = (
        f"local:{save_tiny_model(tmp_path / 'model')}",
        gi.NodeClassification(toy, embeddings="tfidf"),
    )
    llm = gi.connect(spec)
    before = llm.engines.shared.tokens_computed
    results = gi.sweep(task, llm, n=1)
    requests = [
        Request(task.prompt(task.sample(1)[0], code).messages, "score", tuple(task.choices), "Category:")
        for code in task.templates
    ]
    sequences = [
        prompt + ids[:-1] for prompt, choices in map(llm.chat.scoring_ids, requests) for ids in choices
    ]
    prefixes = {tuple(ids[:end]) for ids in sequences for end in range(1, len(ids) + 1)}
    assert llm.engines.shared.tokens_computed - before == len(prefixes)
    again = gi.connect(spec)
    assert gi.sweep(task, again, n=1).predictions.equals(results.predictions) and "engines" not in vars(again)


def test_identity_covers_weights_precision_and_template(tmp_path):
    spec = f"local:{save_tiny_model(tmp_path / 'model')}"
    options = [
        {},
        {"dtype": "bfloat16"},
        {"chat_template": CHAT_TEMPLATE + " "},
        {"chat_template_kwargs": {"a": 1}},
    ]
    identities = [gi.connect(spec, device="cpu", **chosen).identity() for chosen in options]
    assert gi.connect(spec, device="cpu", batch_size=2).identity() == identities[0]
    save_tiny_model(tmp_path / "model", hidden_size=16)
    assert len({str(identity) for identity in [*identities, gi.connect(spec, device="cpu").identity()]}) == 5


def test_mistakes_are_explained(tmp_path):
    base = save_tiny_model(tmp_path / "base", chat_template=None)
    for spec, options, message in [
        (f"local:{base}", {}, "not a chat model"),
        (f"local:{tmp_path}", {}, "Cannot load"),
        (f"local:{base}", {"device": "tpu"}, "no device"),
        (f"local:{base}", {"base_url": "x"}, "Its options are"),
        ("SmolLM2", {}, "backend and a model"),
        ("locl:x", {}, "Did you mean 'local'"),
    ]:
        with pytest.raises(gi.GraphICLError, match=message):
            gi.connect(spec, **options).identity()


@pytest.mark.parametrize("share_prefixes", [True, False])
def test_a_sampled_reply_depends_on_its_draw_alone(tmp_path, share_prefixes):
    llm = gi.connect(f"local:{save_tiny_model(tmp_path)}", share_prefixes=share_prefixes)
    draws = [Request(conversation("a"), "generate", max_tokens=6, temperature=1.0, draw=n) for n in range(4)]
    replies = ask(llm, draws)
    assert len({reply.text for reply in replies}) == 4
    assert ask(llm, draws[2:3]) == replies[2:3]
    cold, greedy = (Request(conversation("a"), "generate", max_tokens=6, temperature=t) for t in (1e-5, 0))
    assert ask(llm, [cold]) == ask(llm, [greedy])


def test_closing_frees_the_weights_and_the_model_still_answers(tmp_path):
    llm = gi.connect(f"local:{save_tiny_model(tmp_path)}")
    scoring = [Request(conversation("a"), "score", CHOICES, "Category:")]
    before = ask(llm, scoring)
    model = weakref.ref(llm.engines.plain.model)
    llm.close()
    assert model() is None and ask(llm, scoring) == before


def test_a_model_with_a_vision_tower_answers_text(tmp_path):
    text = transformers.AutoConfig.from_pretrained(save_tiny_model(tmp_path, "mistral"))
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Mistral3Config(text_config=text, vision_config=vision, image_token_index=0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    scoring = [Request(conversation(text), "score", CHOICES, "Category:") for text in TEXTS[:2]]
    tuned, plain = (gi.connect(f"local:{tmp_path}", share_prefixes=share) for share in (True, False))
    for reply, expected in zip(ask(tuned, scoring), ask(plain, scoring), strict=True):
        assert reply.scores == pytest.approx(expected.scores, abs=1e-3)


def test_connecting_needs_neither_pytorch_nor_a_download():
    script = (
        "import sys, graphicl_utils as gi\n"
        "llm = gi.connect('local:nobody/absent-3B', dtype='auto')\n"
        "assert llm.known_identity() == {'backend': 'local', 'model': 'nobody/absent-3B'} and not llm.tiny\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_what_is_known_beforehand_agrees_with_the_identity(tmp_path):
    spec = f"local:{save_tiny_model(tmp_path)}"
    llm = gi.connect(spec, device="cpu")
    assert llm.known_identity().items() <= llm.identity().items() and "revision" in llm.known_identity()
    assert not gi.connect(spec, context=99).known_identity().items() <= llm.identity().items()
    assert llm.tiny  # Its name gives no size, so its shape decides.


@pytest.mark.parametrize(
    ("name", "tiny"),
    [
        ("HuggingFaceTB/SmolLM2-360M-Instruct", True),
        ("qwen3:0.6b", True),
        ("Qwen/Qwen2.5-7B-Instruct-1M", False),
        ("ibm-granite/granite-3.3-2b-instruct", False),
        ("gpt-4o-mini", False),
    ],
)
def test_a_name_tells_whether_a_model_is_tiny(name, tiny):
    assert gi.connect(f"openai:{name}", base_url="http://127.0.0.1:9/v1", context=99).tiny == tiny
