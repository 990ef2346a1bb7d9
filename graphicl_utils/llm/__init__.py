"""Models behind one interface: `connect` picks the backend."""

import inspect
import pkgutil
from typing import Any

from graphicl_utils.errors import SettingError, check_choice

from .base import LLM

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"

# Each is an LLM subclass in this package, imported on first use. Its first argument is the text after the colon.
BACKENDS = {
    "local": "local:LocalLLM",
    "vllm": "vllm:VllmLLM",
    "openai": "openai:OpenAILLM",
    "ray": "ray:RayLLM",
}


def connect(spec: str = DEFAULT_MODEL, **options: Any) -> LLM:
    """Return the model named by "local:MODEL", "vllm:MODEL", "openai:MODEL" or "ray:BACKEND:MODEL".

    Weights load when the first reply is needed, and `llm.close()` frees them.
    Replies are stored under the backend, name, revision and those options that change a reply,
    so concurrency, batches, replicas and keys can change freely.

    Options of local and vllm, where MODEL is a Hugging Face name or a folder:
        revision, context: a branch, tag or commit; the window that prompts are fitted to.
        thinking: True lets a model that has a thinking mode use it. It can then only generate.
        chat_template, chat_template_kwargs: a Jinja template in place of the model's, and its options.
        batch_size: the most replies written together (16), or prompts handed to vLLM at once (256).
        dtype (local): "float32", "bfloat16", "float16", "int8" or "auto". By default it is half precision on
            CUDA and float32 elsewhere. "auto" is half precision on any GPU, and int8 on x86 with AVX2 unless the
            model has under two billion parameters. With "auto", a recording in any precision may answer.
        device, share_prefixes (local): such as "cuda:1"; False runs each sequence alone, as a reference.
        Any other option of vllm, such as `tensor_parallel_size`, goes to `vllm.LLM`. A LongRoPE model keeps its
        original window unless `context` is larger, which changes every reply.

    Options of openai:
        base_url: the server, with its port; by default OPENAI_BASE_URL, or else OpenAI.
        api_key, api_key_env: a key, or the name of its variable. OPENAI_API_KEY goes to OpenAI's hosts alone.
        context: by default what the server reports, 128,000 for OpenAI, and otherwise 4,096. An https server
            that reports none needs this for any longer prompt. Given it, stored replies load while a server is down.
        tokenizer: a Hugging Face model, for exact counts. Otherwise a digit, or three other bytes, is a token.
        revision: your name for what is served. Replies are then stored under it, and not under the address
            and the weights that the server reports.
        thinking: True or False sets `enable_thinking` on vLLM and llama.cpp, and elsewhere a reasoning effort.
        reasoning_effort, extra_body: an effort of your own, and more fields for each request. With a
            temperature among them, each seed of a task is a draw of its own.
        batch: True uses OpenAI's Batch API, in files of at most 50,000 requests and 200 MB. One run at a time
            can wait for a model's batches, and it must stay running if the account's queue is full.
        concurrency, timeout, max_retries: requests in flight (8), and the SDK's limits (600 s, 4).
        patience: how many requests in a row may bring nothing before the run stops (20).

    Options of ray, which gives any others to the model, and restarts a dead replica up to three times:
        address: by default RAY_ADDRESS, or else this machine's cluster.
        replicas: by default as many as the cluster holds.
        gpus, cpus: for each replica; by default one GPU for each rank, and 1 CPU, or up to 4 with no GPU.
        timeout: how long a run waits while no replica starts or answers (3,600 s).

    >>> gi.connect("openai:smollm2", base_url="http://127.0.0.1:11434/v1", context=8192)
    <LLM openai:smollm2>
    """
    backend, colon, model = (part.strip() for part in str(spec).partition(":"))
    if not (colon and model):
        raise SettingError(f"{spec!r} does not name a backend and a model. Write, say, {DEFAULT_MODEL!r}.")
    check_choice("The backend", backend, BACKENDS)
    factory = pkgutil.resolve_name(f"{__name__}.{BACKENDS[backend]}")
    signature = inspect.signature(factory)
    try:
        signature.bind(model, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise SettingError(f"The {backend} backend {error}. Its options are {known}.") from None
    return factory(model, **options)
