"""From messages to token ids, with a Hugging Face model's own tokenizer and chat template."""

from __future__ import annotations

import re
from datetime import datetime
from pathlib import Path
from typing import Any

from graphicl_utils.datasets.hashing import digest
from graphicl_utils.datasets.hub import load_cached_first
from graphicl_utils.errors import ModelError, require

from .base import Messages, Request

Ids = list[int]

# Some templates print today's date, which would make one prompt a different one tomorrow.
_TODAY = datetime(2025, 1, 27)
_EXAMPLE = [{"role": "user", "content": "Hello"}]


class ChatTokenizer:
    """A model's tokenizer, configuration and exact revision. It loads no weights."""

    def __init__(
        self,
        model: str,
        revision: str | None = None,
        chat_template: str | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
    ) -> None:
        transformers = require("transformers", "A Hugging Face model")

        def load(**where: Any) -> tuple[Any, Any, str]:
            config_file = transformers.utils.cached_file(model, "config.json", revision=revision, **where)
            config = transformers.AutoConfig.from_pretrained(model, revision=revision, **where)
            tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision, **where)
            if where["local_files_only"] and not (chat_template or tokenizer.chat_template):
                raise FileNotFoundError("The chat template may not have been fetched yet.")
            return config, tokenizer, Path(config_file).parent.name

        self.config, self.tokenizer, snapshot = load_cached_first(model, load)
        self.is_folder = Path(model).is_dir()
        self.revision = _folder_revision(Path(model)) if self.is_folder else snapshot
        if self.config.is_encoder_decoder or not (chat_template or self.tokenizer.chat_template):
            raise ModelError(
                f"{model} is not a chat model: the kit needs a decoder-only model with a chat template.\n"
                "Use its Instruct or Chat version, or pass chat_template= (Jinja) for a base model."
            )
        self._template = self.tokenizer.get_chat_template(chat_template)
        self._options = dict(chat_template_kwargs or {})
        special = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(special))) or "(?!)")
        self._has_system_role = self._keeps_system_message()
        self.terminator = self._end_of_turn()
        self._continuations: dict[tuple[str, tuple[str, ...]], tuple[int, list[Ids]]] = {}

    @property
    def context(self) -> int:
        """The window that the model was trained for."""
        config = self.config.get_text_config()
        known = [
            getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len", "seq_length")
        ]
        return int(next(filter(None, known), min(self.tokenizer.model_max_length, 2048)))

    def identity(self) -> dict[str, Any]:
        """Return what decides which tokens the model reads, and which weights read them."""
        return {"revision": self.revision, "chat_template": digest(self._template, self._options)[:16]}

    def encode(self, messages: Messages, prefix: str = "") -> Ids:
        """Return the ids of a conversation up to the assistant's turn, and of `prefix` within it."""
        return self._ids(self._render(messages) + self._plain(prefix))

    def scoring_ids(self, request: Request) -> tuple[Ids, list[Ids]]:
        """Return a prompt's ids, and the ids that follow them for each choice, ending in the terminator."""
        prefix = request.prefix.rstrip(" ")
        if (prefix, request.choices) not in self._continuations:
            self._continuations[prefix, request.choices] = self._split_choices(prefix, request.choices)
        merged, continuations = self._continuations[prefix, request.choices]
        ids = self.encode(request.messages, prefix)
        return ids[: len(ids) - merged], continuations

    def decode(self, ids: Ids) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True))

    def _split_choices(self, prefix: str, choices: tuple[str, ...]) -> tuple[int, list[Ids]]:
        # A name is tokenized in place, since its first token may merge with the end of the prefix.
        stem, space = self.encode(_EXAMPLE, prefix), " " if prefix[-1:].strip() else ""
        wholes = [self.encode(_EXAMPLE, prefix + space + choice) for choice in choices]
        shared = len(stem)
        while any(whole[:shared] != stem[:shared] for whole in wholes):
            shared -= 1
        return len(stem) - shared, [[*whole[shared:], self.terminator] for whole in wholes]

    def _ids(self, text: str) -> Ids:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _plain(self, text: str) -> str:
        """Break up control tokens such as `</s>` with an invisible space, so that a node's text stays text."""
        return self._special.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)

    def _render(self, messages: Messages) -> str:
        messages = [{**message, "content": self._plain(message["content"])} for message in messages]
        if not self._has_system_role and messages[0]["role"] == "system":
            system, user, *rest = messages
            messages = [{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest]
        return self._apply(messages, add_generation_prompt=True)

    def _apply(self, messages: Messages, add_generation_prompt: bool) -> str:
        text = self.tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            **{"strftime_now": _TODAY.strftime, **self._options},
        )
        return str(text)

    def _keeps_system_message(self) -> bool:
        from jinja2 import TemplateError

        try:
            return "MARKER" in self._apply([{"role": "system", "content": "MARKER"}, *_EXAMPLE], True)
        except TemplateError:
            return False

    def _end_of_turn(self) -> int:
        """Return the token that closes an assistant's turn, which is not always the tokenizer's own EOS."""
        finished = self._apply([*_EXAMPLE, {"role": "assistant", "content": "MARKER"}], False)
        if closing := self._special.search(finished.rpartition("MARKER")[2]):
            return int(self.tokenizer.convert_tokens_to_ids(closing[0]))
        eos = self.tokenizer.eos_token_id
        return self._ids("\n")[-1] if eos is None else int(eos)


def _folder_revision(folder: Path) -> str:
    """Stand in for a commit: it changes when a file is saved again, and reads no gigabytes of weights."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])[:16]
