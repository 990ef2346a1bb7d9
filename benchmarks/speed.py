"""Time the local backend against its peers on Cora, with nothing stored, and see whether they agree.

    python benchmarks/speed.py llama.cpp=SERVER --gguf FILE --n 6
    python benchmarks/speed.py llama.cpp=SERVER --gguf FILE --generate
    python benchmarks/speed.py float32 --templates XXXX+T --n 300
    python benchmarks/speed.py plain --model local:HuggingFaceTB/SmolLM2-135M-Instruct --dtype float32 --wording v1

`llama.cpp` is a build of llama-server; name it twice to race two builds. `float32` is the kit in that precision,
and `plain` is one forward pass for each prompt. They run one after another, each in a process of its own. `plain`
and llama.cpp are given only the distinct prompts, already built.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from contenders import Job

import graphicl_utils as gi
from graphicl_utils.llm.base import Request
from graphicl_utils.llm.local import products
from graphicl_utils.runs.sweeping import Plan
from graphicl_utils.studies.recorded import CAPABLE

HERE = Path(__file__).resolve().parent


def make_job(options: argparse.Namespace, llm: Any) -> Job:
    task = gi.NodeClassification(gi.load("cora"), wording=options.wording)
    sweep = {"templates": options.templates, "n": options.n, "on": "valid"}
    if options.generate:
        sweep = {**sweep, "templates": options.templates or ["XXXX+T"], "cot": True, "max_tokens": 64}
        sweep["n"] = options.n or llm.batch_size
    sweep["n"] = sweep["n"] or 1
    plan = Plan(task, llm, **sweep)
    rows, questions = [], []
    for item, code in product(plan.items, plan.codes):
        messages = task.prompt(item, code, options.generate, llm).messages
        request = Request(messages, "score", tuple(task.choices), task.wording["answer_prefix"])
        question: Any = (llm.chat.encode(messages), []) if options.generate else llm.chat.scoring_ids(request)
        if question not in questions:
            rows.append((item, code))
            questions.append(question)
    return {
        **{name: getattr(options, name) for name in ("model", "wording", "gguf", "generate")},
        "dtype": llm.dtype,
        "slots": llm.batch_size,
        "sweep": sweep,
        "rows": rows,
        "truths": [task.classes.index(task.truth(item)) for item, _ in rows],
        "questions": questions,
    }


def run(contender: str, job: Job) -> dict[str, Any]:
    name, _, path = contender.partition("=")
    env = {**os.environ, "PYTHONPATH": str(HERE.parent)}
    command = [sys.executable, str(HERE / "contenders.py"), name, path]
    done = subprocess.run(
        command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, env=env, check=True
    )
    outcome = json.loads(done.stdout.splitlines()[-1])
    print(f"{contender}: {outcome['seconds']:.1f} s, {outcome['peak']:.2f} GB", flush=True)
    return outcome


def product_rate(dtype: str) -> float:
    """Return the operations a second of the bare kernel for this precision, at the best of several shapes."""
    rates = []
    for rows, inputs, outputs in [(256, 2048, 8192), (512, 2048, 8192), (1024, 4096, 4096)]:
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
        if dtype == "int8":
            kernel = products.Int8(products.round_weight(weight), None).multiply
            x = products.round_rows(x, products.SHIFT)[0]
        elif dtype == "float32":
            kernel = products.Float32(weight, None)
        else:
            kernel, x = torch.nn.Linear(inputs, outputs, False, dtype=torch.bfloat16), x.bfloat16()
        kernel(x)
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < 2:
            kernel(x)
            count += 1
        rates.append(2 * rows * inputs * outputs * count / seconds)
    return max(rates)


def compare(outcomes: dict[str, dict[str, Any]], job: Job) -> pd.DataFrame:
    ours, rows = outcomes["kit"], {}
    for name, theirs in outcomes.items():
        rows[name] = {"seconds": theirs["seconds"], "times the kit's": theirs["seconds"] / ours["seconds"]}
        rows[name]["peak GB"] = theirs["peak"]
        if job["generate"]:
            rows[name]["tokens written a second"] = theirs["written"] / theirs["seconds"]
            continue
        predicted = np.argmax(theirs["scores"], 1)
        rows[name]["% as the kit"] = 100 * np.mean(predicted == np.argmax(ours["scores"], 1))
        rows[name]["% right"] = 100 * np.mean(predicted == job["truths"])
    return pd.DataFrame.from_dict(rows, orient="index")


def print_limit(kit: dict[str, Any], config: Any, rate: float) -> None:
    """Say how near the sweep came to the time that the layers' products alone would take at `rate`."""
    width, heads = config.hidden_size, config.num_attention_heads
    layer = width * (2 * width * (1 + config.num_key_value_heads / heads) + 3 * config.intermediate_size)
    share = 2 * layer * config.num_hidden_layers * kit["tokens"] / rate / kit["seconds"]
    print(
        f"The kit read {kit['tokens']:,} distinct tokens at {kit['tokens'] / kit['seconds']:.1f} a second: "
        f"{share:.0%} of the kernel's {rate / 1e9:.0f} billion operations a second. "
        f"Loading took {kit['loading']:.0f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peers", nargs="*", help="float32, plain, llama.cpp=SERVER")
    parser.add_argument("--model", default=CAPABLE.model)
    parser.add_argument("--dtype", default=CAPABLE.options["dtype"])
    parser.add_argument("--wording", default=CAPABLE.settings["wording"])
    parser.add_argument("--gguf", help="the same model for llama.cpp, as Q8_0")
    parser.add_argument("--templates", nargs="+", help="default: the paper's 55")
    parser.add_argument("--n", type=int, help="validation nodes (default: 1, or one batch with --generate)")
    parser.add_argument("--generate", action="store_true", help="write chains of thought of up to 64 tokens")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    llm = gi.connect(options.model, dtype=options.dtype, device="cpu")
    job, processor = make_job(options, llm), torch.cpu.get_capabilities()
    helps = [
        name for name in ("avx2", "avx512_f", "avx_vnni", "avx512_vnni", "avx512_bf16") if processor.get(name)
    ]
    print(f"{processor['cpu_name']} ({', '.join(helps)}), {torch.get_num_threads()} threads.")
    print(f"{llm.name} in {llm.dtype}, on {len(job['rows'])} distinct prompts.", flush=True)
    # A shared machine's speed drifts, so the kernel is timed on both sides of the kit's turn.
    before, outcomes, after = product_rate(llm.dtype), {"kit": run("kit", job)}, product_rate(llm.dtype)
    if not options.generate:
        print_limit(outcomes["kit"], llm.chat.config, (before + after) / 2)
    outcomes |= {peer: run(peer, job) for peer in options.peers}
    print(compare(outcomes, job).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
