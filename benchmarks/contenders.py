"""The ways of running a sweep that speed.py compares. Each lives in a process of its own.

It loads its model, and then answers one line of JSON with another: a node's distinct prompts come in, and
the seconds that they took go out, with the answers. Loading and a warm-up are not timed.
"""

from __future__ import annotations

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_TOKENS = 256
Job = dict[str, Any]
"""`node`, `cot`, and for each distinct prompt its `templates` and `prompts` (ids); `choices` are ids too."""
Run = Callable[[Job], dict[str, Any]]


def kit(spec: str = f"local:{MODEL}", **options: Any) -> Run:
    """A whole `gi.sweep` into an empty store, so that building, tokenizing and storing the prompts count too."""
    import graphicl_utils as gi
    from graphicl_utils.llm.base import Request

    task = gi.NodeClassification(gi.load("cora"))
    llm = gi.connect(spec, dtype="float32", **(options or {"device": "cpu"}))
    list(llm.run([Request([{"role": "user", "content": "Warm up. " * 100}], "score", ("a", "b"))]))
    task.prompt(0, "XXGS")

    def run(job: Job) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "replies.sqlite"
            how = {"cot": True, "max_tokens": REPLY_TOKENS} if job["cot"] else {}
            results = gi.sweep(task, llm, items=[job["node"]], store=store, progress=False, **how)
        rows = results.predictions.set_index("template").loc[[codes[0] for codes in job["templates"]]]
        return {"answers": rows["reply" if job["cot"] else "scores"].tolist()}

    return run


def plain() -> Run:
    """Transformers: one pass over a prompt, and one over all the class names from its cache."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model(torch.arange(300)[None])

    def score(prompt: list[int], choices: list[list[int]]) -> list[float]:
        first = model(torch.tensor([prompt]), logits_to_keep=1)
        first.past_key_values.batch_repeat_interleave(len(choices))
        names = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids[:-1]) for ids in choices], batch_first=True)
        rest = model(names, past_key_values=first.past_key_values).logits
        logits = torch.cat([first.logits.expand(len(choices), -1, -1), rest], 1).log_softmax(-1)
        return [float(row[range(len(ids)), ids].sum()) for row, ids in zip(logits, choices, strict=True)]

    def write(prompt: list[int], _: object) -> str:
        ids = torch.tensor([prompt])
        whole = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=REPLY_TOKENS)
        return str(tokenizer.decode(whole[0, len(prompt) :], skip_special_tokens=True))

    def run(job: Job) -> dict[str, Any]:
        answers, repeats = [], 0.0
        for codes, prompt in zip(job["templates"], job["prompts"], strict=True):
            start = time.perf_counter()
            answers.append((write if job["cot"] else score)(prompt, job["choices"]))
            repeats += (len(codes) - 1) * (time.perf_counter() - start)
        return {"answers": answers, "repeats": repeats}

    return run


def harness() -> Run:
    """lm-evaluation-harness on each node's prompt of median length, its classes in one batch, scaled by tokens."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(MODEL, dtype="float32", device="cpu", batch_size=7)

    def score(prompt: list[int], choices: list[list[int]]) -> list[float]:
        texts = [(model.tokenizer.decode(prompt), model.tokenizer.decode(ids)) for ids in choices]
        asked = [Instance("loglikelihood", {}, pair, number) for number, pair in enumerate(texts)]
        return [value for value, _ in model.loglikelihood(asked, disable_tqdm=True)]

    score(list(range(1000, 1100)), [[1000]])

    def run(job: Job) -> dict[str, Any]:
        prompts = job["prompts"]
        sample = sorted(prompts, key=len)[len(prompts) // 2]
        answers = [score(prompt, job["choices"]) if prompt is sample else None for prompt in prompts]
        return {"answers": answers, "scale": sum(map(len, prompts)) / len(sample)}

    return run


# 32 tokens is the smallest cache block that vLLM takes on a CPU, and so the one that shares most.
_VLLM = {"block_size": 32, "enable_prefix_caching": True, "enforce_eager": True, "max_model_len": 2048}


def vllm() -> Run:
    """vLLM through the kit's own backend, which scores whole class names from the prefix cache."""
    return kit(f"vllm:{MODEL}", **_VLLM)


def vllm_first_token() -> Run:
    """vLLM scoring only each name's first token. That is less work, so no exact way can be faster."""
    from vllm import LLM, SamplingParams

    engine = LLM(MODEL, dtype="float32", **_VLLM)
    engine.generate({"prompt_token_ids": list(range(1000, 1300))}, SamplingParams(max_tokens=1))

    def run(job: Job) -> dict[str, Any]:
        firsts = [ids[0] for ids in job["choices"]]
        how = SamplingParams(temperature=0, max_tokens=1, logprob_token_ids=firsts, detokenize=False)
        prompts = [{"prompt_token_ids": prompt} for prompt in job["prompts"]]
        steps = [out.outputs[0].logprobs[0] for out in engine.generate(prompts, how, use_tqdm=False)]
        return {"answers": [[step[token].logprob for token in firsts] for step in steps]}

    return run


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print, and only the replies may reach the driver.
    makers = {maker.__name__: maker for maker in (kit, plain, harness, vllm, vllm_first_token)}
    contender = makers[sys.argv[1].replace("-", "_")]()
    print("ready", file=replies)
    for line in sys.stdin:
        given = json.loads(line)
        began = time.perf_counter()
        outcome = contender(given)
        seconds = (time.perf_counter() - began) * outcome.get("scale", 1)
        print(json.dumps({**outcome, "seconds": seconds, "peak": peak_gigabytes()}), file=replies)
