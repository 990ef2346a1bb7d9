"""Time the waits that a user meets around a model's own work: in Python, on the command line and in the widgets.

    python benchmarks/waits.py features [--datasets cora=60 arxiv-2023=300]
    python benchmarks/waits.py starts [--capable]

`features` sweeps that many nodes of each graph through a server that answers at once, and then uses the results.
`starts` times new processes. --capable adds SmolLM3-3B's first answer, which is a download of 6 GB.
Run it twice, with nothing else running: the first run also downloads and prepares what the second finds ready.
"""

from __future__ import annotations

import argparse
import itertools
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import openai
import pandas as pd
import torch

import graphicl_utils as gi
from graphicl_utils.studies.recorded import CAPABLE

CONNECT = f"import graphicl_utils as gi; llm = gi.connect({CAPABLE.model!r}, **{CAPABLE.options!r}); "
RECORDED = CONNECT + "gi.sweep(gi.NodeClassification(gi.load('cora')), llm, n=100, progress=False)"
FIRST_ANSWER = CONNECT + (
    "import tempfile; task = gi.NodeClassification(gi.load('toy')); "
    "gi.sweep(task, llm, 'XXXX', n=1, progress=False, store=tempfile.mkdtemp() + '/replies.sqlite')"
)
WINDOW = 32_000
ROUNDS = 3
"""How often the sweep races the SDK. A shared machine's speed drifts, so the median counts."""


class InstantServer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    classes: Sequence[str] = ()

    def do_GET(self) -> None:
        self.send({"data": [{"id": "m"}]})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        message = {"content": f"Category: {self.classes[len(body) % len(self.classes)]}"}
        self.send({"model": "m", "choices": [{"message": message, "finish_reason": "stop"}]})

    def send(self, answer: dict[str, Any]) -> None:
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        pass


@contextmanager
def serving(classes: Sequence[str]) -> Iterator[str]:
    """Yield a server's address. In a process of its own, it does not take turns with the client's threads."""
    InstantServer.classes = classes
    with ThreadingHTTPServer(("127.0.0.1", 0), InstantServer) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            process.terminate()


class Stopwatch:
    """Times calls, each under a name."""

    def __init__(self) -> None:
        self.times: dict[str, list[float]] = {}

    def __call__(self, name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **options)
        self.times.setdefault(name, []).append(time.perf_counter() - start)
        print(f"{self.times[name][-1]:7.2f} s  {name}", file=sys.stderr, flush=True)
        return result

    def python(self, name: str, *arguments: object) -> None:
        self(name, subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)

    def command(self, name: str, *arguments: object) -> None:
        self.python(name, "-m", "graphicl_utils", *arguments)

    def medians(self) -> dict[str, float]:
        return {name: median(times) for name, times in self.times.items()}


def race_the_sdk(timed: Stopwatch, task: Any, llm: Any, n: int, folder: Path) -> Any:
    """Time a sweep beside the same prompts, already built, sent by the bare SDK with as many in flight."""
    built = [task.prompt(node, code, llm=llm).messages for node in task.sample(n) for code in task.templates]
    prompts = {json.dumps(messages): messages for messages in built}.values()
    create = openai.OpenAI(base_url=llm.server.url, api_key="none").chat.completions.create

    def bare() -> None:
        with ThreadPoolExecutor(llm.concurrency) as pool:
            list(pool.map(lambda messages: create(model="m", messages=messages), prompts))

    for turn in range(ROUNDS):
        timed("the bare SDK", bare)
        store = folder / f"{turn}.sqlite"
        timed("gi.sweep", gi.sweep, task, llm, n=n, progress=False, store=store)
        results = timed("gi.sweep again", gi.sweep, task, llm, n=n, progress=False, store=store)
    timed("gi.pack", gi.pack, folder / "study.zip", task, results, store=store)
    timed("gi.unpack", gi.unpack, folder / "study.zip", store=folder / "unpacked.sqlite")
    return results


def in_python(timed: Stopwatch, dataset: str, n: int, llm: Any, folder: Path) -> tuple[Any, Any]:
    graph = timed("gi.load", gi.load, dataset)
    files = [folder / "nodes.csv", folder / "edges.csv"]
    graph.nodes[["id", "title", "body", "label"]].to_csv(files[0], index=False)
    edges = graph.nodes["id"].to_numpy()[graph.edges]
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(files[1], index=False)
    timed("gi.read_graph", gi.read_graph, *files)
    timed("gi.report", gi.report, graph)
    timed("gi.LinkPrediction", gi.LinkPrediction, graph, embeddings="tfidf")
    task = timed("gi.NodeClassification", gi.NodeClassification, graph, embeddings="tfidf")
    timed("the first prompt, with TF-IDF", task.prompt, task.test[0], "2SGP")
    timed("gi.estimate", gi.estimate, task, llm, progress=False, store=folder / "empty.sqlite")
    results = race_the_sdk(timed, task, llm, n, folder)
    saved = timed("results.save", results.save, folder / "results.parquet")
    timed("gi.load_results", gi.load_results, saved)
    timed("results.summary", results.summary)
    baseline = timed("gi.baseline", gi.baseline, task, "logistic-neighbors", n=n)
    timed("gi.heat_map", gi.heat_map, results, baseline, path=folder / "map.png")
    timed("gi.analyses.findings", gi.analyses.findings, results)
    timed("gi.search", gi.search, task, llm, n=n, n_test=n, progress=False, store=folder / "search.sqlite")
    few = graph.replace(nodes=graph.nodes.assign(label=graph.nodes["label"][::20]))
    timed("gi.predict", gi.predict, few, embeddings="tfidf", progress=False)
    return task, results


def in_widgets(timed: Stopwatch, task: Any, results: Any) -> None:
    """Time the kernel's part, from a control's new value to the finished HTML. The browser's drawing is left out."""
    explorer = timed("gi.explore", gi.explore, task)
    words = (text.split()[0] for text in task.graph.texts() if text)
    for code, word in itertools.islice(zip(task.templates[::-1], words, strict=False), 10):
        timed("explorer: another template", setattr, explorer._controls.code, "value", code)
        timed("explorer: the next node", explorer._items.forward.click)
        timed("explorer: a search", setattr, explorer._items.search, "value", word)
    browser = timed("gi.browse", gi.browse, results, task)
    for code in task.templates[:10]:
        timed("browser: another cell", browser._buttons[code].click)
    timed("browser: open a mistake", browser._open.click)


def features(dataset: str, n: int, folder: Path) -> dict[str, float]:
    timed = Stopwatch()
    with serving(gi.load(dataset).classes) as url:
        llm = gi.connect("openai:m", base_url=url, context=WINDOW)
        in_widgets(timed, *in_python(timed, dataset, n, llm, folder))
        flags = ["--dataset", dataset, "--embeddings", "tfidf", "--context", WINDOW]
        flags += ["--model", "openai:m", "--base-url", url]
        timed.command("graphicl estimate", "estimate", *flags)
        timed.command("graphicl sweep", "sweep", *flags, "--n", n, "--out", folder / "out")
    times = timed.medians()
    times["gi.sweep / the bare SDK"] = times["gi.sweep"] / times["the bare SDK"]
    times["gi.sweep again / gi.sweep"] = times["gi.sweep again"] / times["gi.sweep"]
    return times


def starts(capable: bool, folder: Path) -> None:
    timed = Stopwatch()
    timed.command("graphicl --help", "--help")
    timed.python("a recorded sweep of Cora", "-c", RECORDED)
    timed.command("the PubMed heat map", "sweep", "--out", folder, "--capable", "--dataset", "pubmed-words")
    if capable:
        timed.python("the capable model's first answer", "-c", FIRST_ANSWER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["features", "starts"])
    parser.add_argument("--datasets", nargs="+", default=["cora=60", "arxiv-2023=300"], metavar="NAME=NODES")
    parser.add_argument("--capable", action="store_true")
    args = parser.parse_args()
    print(torch.cpu.get_capabilities()["cpu_name"])
    with tempfile.TemporaryDirectory() as folder:
        if args.part == "starts":
            starts(args.capable, Path(folder))
            return
        table = {}
        for name, n in (choice.split("=") for choice in args.datasets):
            Path(folder, name).mkdir()
            table[name] = features(name, int(n), Path(folder, name))
        print(pd.DataFrame(table).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
