"""The local backend against one plain forward pass for each prompt and class."""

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
        ("mistral", {"sliding_window": 40}, False),
        ("gemma2", {"sliding_window": 40, "head_dim": 8}, False),
        ("bloom", {}, False),
        ("mamba", {"state_size": 4}, False),
    ],
)
def test_scores_and_generations_match_plain_passes(tmp_path, architecture, settings, shares):
    folder = save_tiny_model(tmp_path / "model", architecture, **settings)
    llm, plain = gi.connect(f"local:{folder}", device="cpu"), Plain(folder)
    assert (type(llm.engines.for_length(700)).__name__ != "PlainEngine") == shares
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
            gi.connect(spec, **options)
