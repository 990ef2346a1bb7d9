"""The ways of running a sweep that speed.py compares, for Linux and macOS.

Each reads a job as JSON, and prints the seconds that it took, its peak memory and its answers. Loading and a
warm-up are not timed, and count in the memory.
"""

from __future__ import annotations

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import requests

import graphicl_utils as gi

Job = dict[str, Any]
"""See `speed.make_job`. `questions` holds each distinct prompt's ids, with the ids of the class names."""
WARM_UP = list(range(1000, 1032))


def kit(job: Job) -> dict[str, Any]:
    """A whole `gi.sweep` into an empty store, so that building, tokenizing and storing the prompts count too."""
    task = gi.NodeClassification(gi.load("cora"), wording=job["wording"])
    task.prompt(0, "XXGS")
    began, llm = time.perf_counter(), gi.connect(job["model"], dtype=job["dtype"], device="cpu")
    engine = llm.engines.shared
    engine.score([(WARM_UP, [[0]])])
    start, before = time.perf_counter(), engine.tokens_computed
    with tempfile.TemporaryDirectory() as folder:
        results = gi.sweep(task, llm, store=Path(folder) / "replies.sqlite", progress=False, **job["sweep"])
    seconds = time.perf_counter() - start
    rows = results.predictions.set_index(["node", "template"]).loc[list(map(tuple, job["rows"]))]
    return {
        "seconds": seconds,
        "loading": start - began,
        "tokens": engine.tokens_computed - before,
        "scores": rows["scores"].tolist(),
        "written": int(rows["completion_tokens"].sum()),
    }


def plain(job: Job) -> dict[str, Any]:
    """One ordinary forward pass of transformers for each distinct prompt, which scores first tokens alone."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(job["model"].removeprefix("local:"), dtype=torch.float32)

    @torch.inference_mode()
    def next_token(prompt: list[int]) -> Any:
        return model(torch.tensor([prompt]), use_cache=False, logits_to_keep=1).logits[0, -1].log_softmax(-1)

    next_token(WARM_UP)
    start = time.perf_counter()
    scores = [next_token(prompt)[[ids[0] for ids in names]].tolist() for prompt, names in job["questions"]]
    return {"seconds": time.perf_counter() - start, "scores": scores}


def llama_cpp(job: Job, program: str) -> dict[str, Any]:
    """Its server on loopback, with the prompt cache on and the prompts sorted.

    It scores each name by its first token alone. That is less work than the kit's, and a slightly different answer.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    slots, limit = (job["slots"], job["sweep"]["max_tokens"]) if job["generate"] else (1, 1)
    room = max(len(prompt) for prompt, _ in job["questions"]) + limit + 8
    settings = {"-m": job["gguf"], "--port": port, "-np": slots, "-c": slots * room, "-t": os.cpu_count()}
    command = [program, "--host", "127.0.0.1", *(str(word) for pair in settings.items() for word in pair)]
    url = f"http://127.0.0.1:{port}/completion"

    def ask(prompt: list[int], tokens: int = limit) -> Any:
        body: Any = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": True}
        return requests.post(url, json=body | {"n_probs": 0 if job["generate"] else 100}, timeout=3600).json()

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _answers(lambda: ask(WARM_UP, 1)):
                if server.poll() is not None:
                    sys.exit(f"This command stopped: {' '.join(command)}")
            prompts, start = sorted(tuple(prompt) for prompt, _ in job["questions"]), time.perf_counter()
            with ThreadPoolExecutor(slots) as pool:
                replies = dict(zip(prompts, pool.map(ask, map(list, prompts)), strict=True))
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
    scores = []
    for prompt, names in job["questions"] * (not job["generate"]):
        likeliest = replies[tuple(prompt)]["completion_probabilities"][0]["top_logprobs"]
        known = {token["id"]: token["logprob"] for token in likeliest}
        scores.append([known.get(ids[0], -99) for ids in names])
    return {
        "seconds": seconds,
        "scores": scores,
        "written": sum(r["tokens_predicted"] for r in replies.values()),
    }


def _answers(ask: Any) -> bool:
    time.sleep(1)
    try:
        return "error" not in ask()
    except requests.ConnectionError:
        return False


if __name__ == "__main__":
    name, path, given = sys.argv[1], sys.argv[2], json.load(sys.stdin)
    contenders = {
        "kit": lambda: kit(given),
        "float32": lambda: kit(given | {"dtype": "float32"}),
        "plain": lambda: plain(given),
        "llama.cpp": lambda: llama_cpp(given, path),
    }
    outcome = contenders[name]()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if name == "llama.cpp" else resource.RUSAGE_SELF)
    print(json.dumps(outcome | {"peak": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9}))
