"""Two ways to run a model: a plain one, and a tuned one that computes each shared prefix once."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from transformers import DynamicCache, GenerationConfig
from transformers.cache_utils import DynamicLayer

from graphicl_utils import __version__
from graphicl_utils.errors import ModelError, warn
from graphicl_utils.files import home
from graphicl_utils.hashing import digest
from graphicl_utils.llm.base import Request
from graphicl_utils.llm.chat import Ids

from .tree import Choices, Places, Question, Tree, shared_length
from .weights import free_memory

Sampler = Callable[[int, Any], Any]
"""Given a prompt's position and the logits of its next token, it returns values whose highest wins."""

CHUNK = 256
"""Tokens in one forward pass: more make matrix products efficient, fewer waste less on masked attention."""
_FIRST = np.zeros(1, np.int64)


def greedy(number: int, logits: Any) -> Any:
    return logits


class Engines:
    """Both engines of one model, and the choice between them."""

    def __init__(self, model: Any, terminator: int, share_prefixes: bool, exact: bool) -> None:
        endings = model.generation_config.eos_token_id
        self.stop = {terminator, *(endings if isinstance(endings, list) else [endings])} - {None}
        model.get_output_embeddings().register_forward_hook(_check_logits)
        self.plain = PlainEngine(model, self.stop)
        self.shared = SharedEngine(model, self.stop)
        self._share_prefixes = share_prefixes
        self._shared_up_to = tree_length(model.config)
        if not (share_prefixes and self._shared_up_to and self._checked(exact)):
            self._shared_up_to = 0

    def for_length(self, length: int) -> PlainEngine | SharedEngine:
        """Return the fastest engine that is right for sequences of this many tokens."""
        if length <= self._shared_up_to:
            return self.shared
        if self._share_prefixes:
            warn(
                "This model's architecture cannot share the prefixes of these prompts, so a sweep can take twenty "
                "times as long. The answers are the same. A vLLM backend avoids the wait."
            )
        return self.plain

    def sampler(self, requests: list[Request]) -> Sampler:
        """Return what samples each request's reply at its temperature, the same way for the same draw."""
        generators = [np.random.default_rng(int(request.key(""), 16)) for request in requests]

        def sample(number: int, logits: Any) -> Any:
            temperature = requests[number].temperature
            if not temperature:
                return logits
            # The highest of the logits plus Gumbel noise is a draw from their softmax.
            noise = generators[number].gumbel(size=logits.shape)
            return logits / temperature + logits.float().new_tensor(noise)

        return sample

    def _checked(self, exact: bool) -> bool:
        """Say whether the engines agree. An empty file remembers that they do, as a large model takes seconds."""
        model = self.plain.model
        versions = [__version__, torch.__version__, transformers.__version__]
        name = digest(model.config.to_json_string(), model.device.type, exact, versions)[:16]
        passed = home() / "checked" / "v1" / name
        if passed.exists():
            return True
        if not self._agree(exact):
            return False
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
        return True

    def _agree(self, exact: bool) -> bool:
        """Compare the engines on a small tree. Recurrent layers and ALiBi ignore the mask or the positions."""
        vocabulary = self.plain.model.get_input_embeddings().num_embeddings
        ids = [number % vocabulary for number in range(11, 600, 37)]
        questions = [
            (ids[:5], [ids[5:7]]),
            (ids[:2] + ids[7:12], [ids[12:14]]),
            (ids[:1] + ids[14:], [ids[:2]]),
        ]
        try:
            list(self.shared.generate([prompt for prompt, _ in questions], [2, 2, 2], 3))
            scores = self.shared.score(questions)
            beside_another = self.shared.score([(ids[:3] + ids[12:14], [ids[14:]]), *questions[1:]])
        except Exception:  # Whatever the architecture objects to, the plain engine serves.
            return False
        expected = self.plain.score(questions)
        if exact:
            return np.allclose(scores, expected, rtol=0, atol=1e-3)
        # Rounding moves a score by a few percent. Two trees of one shape round alike, so a branch that sees
        # its neighbour still shows.
        apart = np.allclose(scores[1:], beside_another[1:], rtol=0, atol=0.5)
        return apart and np.allclose(scores, expected, rtol=0.1, atol=1)


def _check_logits(head: Any, inputs: Any, logits: Any) -> None:
    """Stop before a meaningless reply is stored. One overflow spoils all of a token's logits, so one tells."""
    if not logits[..., 0].isfinite().all():
        raise ModelError('The model\'s values overflowed in this precision. Connect with dtype="float32".')


def tree_length(config: Any) -> float:
    """Return the longest sequence that a tree can hold: no layer is recurrent, and no position is rescaled."""
    config = config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or [])
    if layers - {"full_attention", "sliding_attention", "chunked_attention"}:
        return 0
    if getattr(config, "alibi", False) or "local" in getattr(config, "attention_layers", ()):
        return 0
    limits = [getattr(config, "attention_chunk_size", None)]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("longrope", "dynamic"):
        limits += [rope.get("original_max_position_embeddings"), config.max_position_embeddings]
    return min(filter(None, limits), default=np.inf)


def sliding_window(config: Any) -> float:
    """Return how far back the model's sliding layers see, or infinity if it has none."""
    return getattr(config.get_text_config(), "sliding_window", None) or np.inf


def uniform_length(config: Any) -> float:
    """Return the length up to which each token sees all earlier ones, at positions that never rescale."""
    return min(tree_length(config), sliding_window(config))


def cache_argument(model: Any) -> str:
    """Return the name under which this version of transformers takes keys and values."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class PlainEngine:
    """One sequence at a time, by ordinary transformers calls. Slow, and right for every architecture."""

    def __init__(self, model: Any, stop: set[int]) -> None:
        self.model = model
        self.stop = stop

    @torch.inference_mode()
    def score(self, questions: list[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        return [[self._score(prompt, ids) for ids in continuations] for prompt, continuations in questions]

    def generate(
        self, prompts: list[Ids], limits: list[int], rows: int, sample: Sampler = greedy
    ) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its continuation, stop token included. It ignores `rows`."""
        # A fresh configuration, or the model's own sampling and repetition penalty would apply.
        self.model.generation_config = GenerationConfig(
            do_sample=False, eos_token_id=sorted(self.stop), pad_token_id=min(self.stop)
        )
        for number, prompt in enumerate(prompts):
            ids = torch.tensor([prompt], device=self.model.device)
            output = self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=limits[number],
                logits_processor=[lambda _, logits: sample(number, logits)],  # noqa: B023
            )
            yield number, output[0, len(prompt) :].tolist()

    def _score(self, prompt: Ids, continuation: Ids) -> float:
        ids = torch.tensor([prompt + continuation[:-1]], device=self.model.device)
        count = len(continuation)
        trims = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        trim = {"logits_to_keep": count} if trims else {}
        logits = self.model(input_ids=ids, use_cache=False, **trim).logits[0, -count:]
        return float(logits.float().log_softmax(-1)[range(count), continuation].sum())


class SharedEngine:
    """Runs a tree of tokens through the model under a tree-shaped attention mask."""

    @torch.inference_mode()
    def __init__(self, model: Any, stop: set[int]) -> None:
        self.model = model
        self.stop = stop
        self.tokens_computed = 0
        self._tensor = partial(torch.as_tensor, device=model.device)
        self._chunk = CHUNK if model.device.type == "cpu" else 6 * CHUNK
        self._dtype = model.get_input_embeddings()(self._tensor(_FIRST)).dtype
        # The last sequence read, with its keys and values: the next call begins from what it shares with it.
        self._last: tuple[Ids, Any] = [], DynamicCache()

    @torch.inference_mode()
    def score(self, questions: list[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        choices = Choices(questions)
        sums = np.zeros(choices.owners[-1] + 1)
        for read, logits, _, _ in self._walk(choices.tree, choices.wanted):
            here = np.flatnonzero(np.isin(choices.places, read))
            rows = read.searchsorted(choices.places[here])
            logits = logits.float()
            values = logits[rows, choices.targets[here]] - logits.logsumexp(-1)[rows]
            np.add.at(sums, choices.owners[here], values.cpu().numpy())
        totals = iter(sums.tolist())
        return [[next(totals) for _ in continuations] for _, continuations in questions]

    @torch.inference_mode()
    def generate(
        self, prompts: list[Ids], limits: list[int], rows: int, sample: Sampler = greedy
    ) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its continuation, stop token included, as it finishes.

        Up to `rows` replies are written together, and waiting prompts take the places of those that end.
        """
        if not self._last[0]:  # The batch takes its shape from a cache that has been used.
            self.score([([0], [[0]])])
        room = max(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True))
        batch = _Batch(self._last[1], min(rows, len(prompts)), room)
        waiting = list(range(len(prompts)))
        replies: list[Ids] = [[] for _ in prompts]
        while waiting or batch.numbers:
            free = batch.size - len(batch.numbers)
            if waiting and free:
                next_logits = self._begin({number: prompts[number] for number in waiting[:free]}, batch)
                del waiting[:free]
            else:
                next_logits = self._advance([replies[number][-1:] for number in batch.numbers], batch)
            for number, logits in next_logits.items():
                reply = replies[number]
                reply.append(int(sample(number, logits).argmax()))
                if reply[-1] in self.stop or len(reply) == limits[number]:
                    batch.remove(number)
                    yield number, reply

    def _begin(self, prompts: dict[int, Ids], batch: _Batch) -> dict[int, Any]:
        """Read some prompts into the batch, and return the logits of each one's first token."""
        tree = Tree(list(prompts.values()))
        first_logits = {}
        for read, logits, cache, held in self._walk(tree, np.unique([path[-1] for path in tree.paths])):
            for number, path in zip(prompts, tree.paths, strict=True):
                if path[-1] in read:
                    first_logits[number] = logits[read.searchsorted(path[-1])]
                    batch.add(number, cache, self._tensor(held.searchsorted(path)))
        return first_logits

    def _advance(self, tokens: list[Ids], batch: _Batch) -> dict[int, Any]:
        """Read the latest token of each reply in the batch, and return the logits of its next."""
        positions = batch.advance()[:, None]
        earlier = np.arange(positions.max() + 1)
        sees = earlier <= positions[..., None]
        logits = self._forward(np.array(tokens), positions, earlier, sees, batch.cache, _FIRST)
        return dict(zip(batch.numbers, logits[:, 0], strict=True))

    def _walk(self, tree: Tree, wanted: Places) -> Iterator[tuple[Places, Any, Any, Places]]:
        """Yield, chunk by chunk: the wanted places, their logits, the cache, and the places that it holds."""
        known, cache = self._last
        self._last = [], DynamicCache()  # An interrupt leaves nothing half done.
        held = np.arange(shared_length(known, tree.tokens[: min(tree.trunk, wanted[0])].tolist()))
        self._keep(cache, held)
        places = np.arange(len(held), len(tree))
        for chunk in np.array_split(places, np.ceil(len(places) / self._chunk)):
            held = np.concatenate([held, chunk])
            read = np.intersect1d(wanted, chunk)
            sees = tree.sees(chunk, held)
            keep = read - chunk[0] if len(read) else _FIRST
            logits = self._forward(
                tree.tokens[None, chunk], tree.depths[None, chunk], tree.depths[held], sees[None], cache, keep
            )
            if len(read):
                yield read, logits[0], cache, held
            # In depth-first order, only the ancestors of a chunk's last token are ever needed again.
            self._keep(cache, np.flatnonzero(sees[-1]))
            held = held[sees[-1]]
        self._last = tree.tokens[held].tolist(), cache

    def _keep(self, cache: Any, columns: Places) -> None:
        index = self._tensor(columns)
        for layer in cache.layers:
            layer.keys = layer.keys.index_select(2, index)
            layer.values = layer.values.index_select(2, index)

    def _forward(
        self, tokens: Places, positions: Places, key_positions: Places, sees: Any, cache: Any, keep: Places
    ) -> Any:
        """Return the logits of the tokens at `keep` in each row, and add all the tokens to `cache`."""
        config = self.model.config.get_text_config()
        window = sliding_window(config)
        mask = self._mask(sees & (positions[..., None] - key_positions < window))
        if window < np.inf and getattr(config, "layer_types", None):
            mask = {"sliding_attention": mask, "full_attention": self._mask(sees)}
        self.tokens_computed += tokens.size
        with _finishing_only(self.model, self._tensor(keep)):
            return self.model(
                input_ids=self._tensor(tokens),
                position_ids=self._tensor(positions),
                attention_mask=mask,
                use_cache=True,
                logits_to_keep=self._tensor(keep),
                **{cache_argument(self.model): cache},
            ).logits

    def _mask(self, sees: Any) -> Any:
        return self._tensor(~sees[:, None]).to(self._dtype) * torch.finfo(self._dtype).min


@contextmanager
def _finishing_only(model: Any, keep: Any) -> Iterator[None]:
    """Run the last layer's MLP on the tokens at `keep` alone. Of the others, only keys and values are ever read."""
    layers = getattr(model.get_decoder(), "layers", [None])
    mlp: Any = getattr(layers[-1], "mlp", None)
    if not type(mlp).__name__.endswith("MLP"):  # A mixture of experts may return more than one tensor.
        yield
        return
    whole = mlp.forward
    mlp.forward = lambda hidden: torch.zeros_like(hidden).index_copy_(1, keep, whole(hidden[:, keep]))
    try:
        yield
    finally:
        del mlp.forward


class _Batch:
    """The keys and values of the replies being written, a row each, in at most half of the free memory."""

    def __init__(self, like: Any, rows: int, room: int) -> None:
        samples = [(layer.keys[0, :, 0], layer.values[0, :, 0]) for layer in like.layers]
        row_bytes = room * sum(part.nbytes for pair in samples for part in pair)
        self.size = max(1, min(rows, free_memory(str(samples[0][0].device)) // (2 * row_bytes)))
        self.numbers: list[int] = []
        self.lengths = np.zeros(self.size, np.int64)
        self.cache = DynamicCache()
        self.cache.layers.extend(_Rows(pair, self.size, room) for pair in samples)

    def add(self, number: int, cache: Any, columns: Any) -> None:
        row = len(self.numbers)
        for source, layer in zip(cache.layers, self.cache.layers, strict=True):
            for store, part in zip(layer.stores, (source.keys, source.values), strict=True):
                store[row, :, : len(columns)] = part[0, :, columns]
        self.numbers.append(number)
        self.lengths[row] = len(columns)

    def remove(self, number: int) -> None:
        """Move the last row into this one's place, so that the rows in use are always the first."""
        row = self.numbers.index(number)
        last = len(self.numbers) - 1
        for layer in self.cache.layers:
            for store in layer.stores:
                store[row] = store[last]
        self.lengths[row] = self.lengths[last]
        self.numbers[row] = self.numbers[last]
        self.numbers.pop()

    def advance(self) -> Places:
        """Return the position of each row's next token, where the layers will write it."""
        positions = self.lengths[: len(self.numbers)].copy()
        self.lengths += 1
        for layer in self.cache.layers:
            layer.positions = positions
        return positions


class _Rows(DynamicLayer):
    """One layer of a batch. The stock one copies itself whole for every token, and its rows are equally long."""

    positions: Places

    def __init__(self, samples: tuple[Any, Any], rows: int, room: int) -> None:
        super().__init__()
        self.stores = [part.new_zeros(rows, len(part), room, part.shape[1]) for part in samples]

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        rows = len(self.positions)
        for store, new in zip(self.stores, (key_states, value_states), strict=True):
            store[np.arange(rows), :, self.positions] = new[:, :, 0]
        return tuple(store[:rows, :, : self.positions.max() + 1] for store in self.stores)
