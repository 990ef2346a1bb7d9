"""A few toy prompts through a real server. test_real_servers.py runs this in a network namespace."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import graphicl_utils as gi
from graphicl_utils.errors import ModelError

from .server import outcomes, question

CLASSES = ["Cooking", "Music"]
WINDOW = 512
PORT = 8000


def llama_cpp(gguf, folder, router=False):
    (folder / "smol.gguf").symlink_to(gguf)
    model = ["--models-dir", folder] if router else ["--model", gguf, "--alias", "smol"]
    return subprocess.Popen(["llama-server", *model, *f"-c {WINDOW} -np 1 -t 1 --port {PORT}".split()])


def ollama(gguf, folder):
    # Ollama writes a key pair under HOME.
    os.environ.update(HOME=str(folder), OLLAMA_MODELS=str(folder / "models"), OLLAMA_NO_CLOUD="1")
    os.environ.update(OLLAMA_HOST=f"127.0.0.1:{PORT}", OLLAMA_CONTEXT_LENGTH=str(WINDOW))
    return subprocess.Popen(["ollama", "serve"])


def connect(**options):
    return gi.connect("openai:smol", base_url=f"http://127.0.0.1:{PORT}/v1", concurrency=1, **options)


def wait_for(server):
    while server.poll() is None:
        try:
            return connect().context
        except ModelError:
            time.sleep(1)
    sys.exit("The server ended.")


def measure():
    titles = [f"{subject} {number}" for number in range(10) for subject in ("Baking bread", "Guitar chords")]
    graph = gi.TextGraph(pd.DataFrame({"title": titles, "label": CLASSES * 10}), [(0, 1)])
    task, found = gi.NodeClassification(graph, embeddings="tfidf"), {}
    for answer, cap in (("generate", 8), ("choice", None)):
        llm = connect(context=WINDOW, thinking=False)
        results = gi.sweep(task, llm, "XXXX", n=2, answer=answer, max_tokens=cap, progress=False)
        columns = ["status", "reply", "error", "prompt_tokens"]
        found[answer] = json.loads(results.predictions[columns].to_json(orient="records"))
        found[f"{answer} notes"] = [run["notes"] for run in results.runs.values()]
    # Only a little too long, so that a cut cannot be told from the count alone.
    long, short = outcomes(connect(), [question("word " * (WINDOW + 20), max_tokens=2), question()])
    return found | {"too_long": long.reason, "beside_it": short.text}


def main(kind, gguf, folder):
    server = ollama(gguf, folder) if kind == "ollama" else llama_cpp(gguf, folder, kind == "router")
    try:
        window = wait_for(server)
        if kind == "ollama":
            (folder / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n", encoding="utf-8")
            subprocess.run(["ollama", "create", "smol", "-f", folder / "Modelfile"], check=True)
        (folder / "found.json").write_text(json.dumps(measure() | {"window": window}), encoding="utf-8")
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
