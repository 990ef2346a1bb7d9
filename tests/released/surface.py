"""What a release promises, as JSON values. Run with an empty GRAPHICL_HOME, this module prints it for pinning."""

import argparse
import inspect
import json
import pkgutil

import graphicl_utils as gi
from graphicl_utils.cli import make_parser
from graphicl_utils.datasets.hashing import digest
from tests.fakes import FakeLLM

# Beyond the names under `gi`: what the manual and the notebooks import.
IMPORTED = {
    "datasets": ["available", "copy_to_mirror", "load", "names"],
    "errors": ["DataError", "MissingDependencyError", "ModelError", "PromptTooLongError", "SettingError"],
    "files": ["home"],
    "lessons": ["open_graph", "open_model", "open_task", "results"],
    "llm": ["LLM", "connect"],
    "llm.base": ["Failure", "LLM", "Reply", "Request"],
    "parsing": ["parse_class", "parse_link"],
    "recorded.catalog": ["CANDIDATES", "FINALISTS", "FINAL_MODEL"],
    "reproducing": ["Reproduction", "plan", "reproduce"],
    "widgets": ["LiveSweep", "browse", "explore"],
    "workshop": ["apply_rule", "check_code", "check_repair", "check_rule", "check_selector", "leaky_graph"],
}
CODES = ["1'SGS", "W'SGS+LT", "2SCP+D"]


def parameters(thing):
    """Return [name, kind, default] for each parameter. A default that is not a plain value is just "optional"."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = (str, int, float, type(None))
    defaults = [
        "required"
        if p.default is p.empty
        else repr(p.default)
        if isinstance(p.default, plain)
        else "optional"
        for p in found
    ]
    return [[p.name, p.kind.name, default] for p, default in zip(found, defaults, strict=True)]


def names():
    paths = [f"graphicl_utils:{name}" for name in gi.__all__]
    for name in ("analyses", "published", "recorded", "stats"):
        paths += [f"graphicl_utils.{name}:{member}" for member in getattr(gi, name).__all__]
    paths += [f"graphicl_utils.{module}:{name}" for module, some in IMPORTED.items() for name in some]
    for path in list(paths):
        if inspect.isclass(kind := pkgutil.resolve_name(path)) and not issubclass(kind, Exception | tuple):
            paths += [f"{path}.{member}" for member in dir(kind) if not member.startswith("_")]
    return {path: parameters(pkgutil.resolve_name(path)) for path in paths}


def flags(parser=None, command="graphicl"):
    found = {command: []}
    for action in (parser or make_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                found |= flags(inner, f"{command} {word}")
        else:
            found[command] += action.option_strings or [action.dest]
    return found


def runs():
    """Return each sweep's run id, and digests of its prompts and of its replies' keys."""
    toy, found = gi.load("toy"), {}
    node, link = gi.NodeClassification(toy, embeddings="tfidf"), gi.LinkPrediction(toy, embeddings="tfidf")
    sweeps = {
        "node": (node, {"templates": node.templates + CODES}),
        "link": (link, {}),
        "reasoned": (node, {"cot": True}),
        "inline": (link, {"cot": "inline", "max_tokens": 99}),
        "choice": (node, {"answer": "choice", "on": "valid"}),
        "settings": (node.replace(seed=3, split_seed=1, shots=2, text="full", max_neighbors=2), {}),
        "shuffled": (node.replace(ablation="shuffled-labels", exclude_neighbors=False), {}),
        "hard": (link.replace(negatives="hard", train_share=0.5, ablation="random-neighbors"), {}),
    }
    for name, (task, options) in sweeps.items():
        llm = FakeLLM(name)
        results = gi.sweep(task, llm, n=3, progress=False, **options)
        prompts = sorted(digest(request.messages) for request in llm.seen)
        keys = results.predictions["prompt"].tolist()
        found[name] = {"run": list(results.runs), "prompts": digest(prompts), "keys": digest(keys)}
    return found


if __name__ == "__main__":
    parts = {"names": names(), "flags": flags(), "runs": runs()}
    blocks = [
        f'"{title}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) + "\n}"
        for title, part in parts.items()
    ]
    print("{\n" + ",\n".join(blocks) + "\n}")
