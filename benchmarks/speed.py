"""Time one Cora sweep (55 templates, nothing stored, float32) through the local backend and its peers.

    python benchmarks/speed.py kit plain harness=~/harness-env/bin/python vllm=~/vllm-env/bin/python
    python benchmarks/speed.py kit plain --cot --n 1
    python benchmarks/speed.py --memory --n 50

`NAME=PYTHON` runs a contender from another environment. They take turns node by node, so that a machine whose
speed drifts treats all alike. Every peer is given only the distinct prompts, already built.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from contenders import MODEL, REPLY_TOKENS, Job, peak_gigabytes

import graphicl_utils as gi
from graphicl_utils.llm.local.tree import Choices
from graphicl_utils.runs.plan import Plan

HERE = Path(__file__).resolve().parent


def make_jobs(task: Any, llm: Any, n: int, cot: bool) -> list[Job]:
    jobs = []
    for steps in Plan(task, llm, n=n, cot=cot, max_tokens=REPLY_TOKENS):
        codes = defaultdict(list)
        for step in steps:
            codes[step.key].append(step.template)
        requests = {step.key: step.request for step in steps if step.request}
        if cot:
            prompts, choices = [llm.chat.encode(request.messages) for request in requests.values()], []
        else:
            questions = [llm.chat.scoring_ids(request) for request in requests.values()]
            prompts, choices = [prompt for prompt, _ in questions], questions[0][1]
        job = {"node": steps[0].item, "cot": cot, "templates": list(codes.values())}
        jobs.append({**job, "prompts": prompts, "choices": choices})
    return jobs


def product_rates() -> dict[str, float]:
    """Return the float32 operations a second of large matrix products, shared by the cores and one to each."""
    import torch

    from graphicl_utils.llm.local import workers

    def multiply(operands: Any) -> None:
        for _ in range(6):
            torch.mm(operands[0], operands[1], out=operands[2])

    size, rates = 2048, {}
    for name, count in (("shared by the cores", 1), ("one to each core", workers.count())):
        operands = list(torch.randn(count, 3, size, size))
        start = time.perf_counter()
        workers.each(multiply, operands)
        rates[name] = count * 6 * 2 * size**3 / (time.perf_counter() - start)
    return rates


def race(contenders: list[str], jobs: list[Job]) -> tuple[dict[str, list[Any]], pd.Series]:
    """Return each contender's outcome for each job, and the product rates just before and after the kit's turns."""
    outcomes, rates, processes = defaultdict(list), [], {}
    env = {**os.environ, "PYTHONPATH": str(HERE.parent)}
    with ExitStack() as stack:
        for name, _, python in (contender.partition("=") for contender in contenders):
            command = [str(Path(python or sys.executable).expanduser()), str(HERE / "contenders.py"), name]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
            )
            processes[name] = stack.enter_context(process)
            _hear(name, process)
        product_rates()
        for job in jobs:
            for name, process in processes.items():
                rates += [product_rates()] if name == "kit" else []
                print(json.dumps(job), file=process.stdin, flush=True)
                outcomes[name].append(json.loads(_hear(name, process)))
                rates += [product_rates()] if name == "kit" else []
                print(f"node {job['node']}, {name}: {outcomes[name][-1]['seconds']:.1f} s", flush=True)
    return outcomes, pd.DataFrame(rates).mean()


def _hear(name: str, process: Any) -> str:
    return process.stdout.readline() or sys.exit(f"The contender {name} stopped. Its error is above.")


def compare(outcomes: dict[str, list[Any]], cot: bool) -> pd.DataFrame:
    rows = {}
    for name, turns in outcomes.items():
        ours, theirs = ([a for turn in some for a in turn["answers"]] for some in (outcomes["kit"], turns))
        pairs = [pair for pair in zip(ours, theirs, strict=True) if pair[1] is not None]
        same = sum(a == b if cot else np.argmax(a) == np.argmax(b) for a, b in pairs)
        rows[name] = {
            "seconds": sum(turn["seconds"] for turn in turns),
            "peak GB": turns[-1]["peak"],
            "same answer": f"{same} of {len(pairs)}",
            "scores differ by": "" if cot else f"{max(np.abs(np.subtract(*p)).max() for p in pairs):.0e}",
        }
        if repeats := sum(turn.get("repeats", 0) for turn in turns):
            rows[f"{name}, equal prompts again"] = {**rows[name], "seconds": rows[name]["seconds"] + repeats}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.insert(1, "times the kit's", table["seconds"] / table.at["kit", "seconds"])
    return table


def print_limit(jobs: list[Job], config: Any, rates: pd.Series, seconds: float) -> None:
    choices = Choices([(prompt, job["choices"]) for job in jobs for prompt in job["prompts"]])
    tree, width, layers = choices.tree, config.hidden_size, config.num_hidden_layers
    heads = config.num_attention_heads + config.num_key_value_heads
    weights = 2 * len(tree) * layers * width * (2 * heads * config.head_dim + 3 * config.intermediate_size)
    attention = 4 * int((tree.depths + 1).sum()) * layers * config.num_attention_heads * config.head_dim
    everything = weights + attention + 2 * len(choices.wanted) * width * config.vocab_size
    print(f"\n{len(tree):,} distinct tokens, at {len(tree) / seconds:.0f} a second.")
    for name, rate in rates.items():
        print(
            f"Products {name}: {rate / 1e9:.0f} GFLOPS. The kit reaches {weights / rate / seconds:.0%} of the "
            f"limit that the layers' weights set, and {everything / rate / seconds:.0%} counting attention and head."
        )


def memory(task: Any, llm: Any, n: int, skip: int) -> None:
    items = task.sample(skip + n)[skip:]
    with tempfile.TemporaryDirectory() as folder:
        for count in (max(1, n // 10), n):
            gi.sweep(task, llm, items=items[:count], store=Path(folder) / "replies.sqlite", progress=False)
            print(f"Peak after {count} nodes: {peak_gigabytes():.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("contenders", nargs="*", help="kit, plain, harness, vllm, vllm-first-token")
    parser.add_argument("--n", type=int, default=5, help="test nodes")
    parser.add_argument("--cot", action="store_true", help="generate chains of thought (kit and plain)")
    parser.add_argument(
        "--memory", action="store_true", help="the kit's peak after a tenth of the nodes, and all"
    )
    parser.add_argument("--skip", type=int, default=0, help="with --memory, test nodes to pass over first")
    options = parser.parse_args()
    task, llm = gi.NodeClassification(gi.load("cora")), gi.connect(f"local:{MODEL}", device="cpu")
    if options.memory:
        memory(task, llm, options.n, options.skip)
        return
    jobs = make_jobs(task, llm, options.n, options.cot)
    prompts = [prompt for job in jobs for prompt in job["prompts"]]
    print(
        f"{55 * len(jobs)} prompts; {len(prompts)} distinct, with {sum(map(len, prompts)):,} tokens.",
        flush=True,
    )
    outcomes, rates = race(list(dict.fromkeys(["kit", *(options.contenders or ["plain"])])), jobs)
    table = compare(outcomes, options.cot)
    print(f"\n{table.to_string(float_format='{:.2f}'.format)}")
    if not options.cot:
        print_limit(jobs, llm.chat.config, rates, table.at["kit", "seconds"])


if __name__ == "__main__":
    main()
