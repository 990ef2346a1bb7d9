"""Where requests go, which key goes with them, and what kind of server answers."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
import openai

from graphicl_utils.errors import ModelError, SettingError

OPENAI_URL = "https://api.openai.com/v1"
SMALL_WINDOW = 4096
"""Ollama's smallest default window, which is assumed wherever a server does not state its own."""
NO_CREDIT = re.compile("insufficient_quota|credit_balance_exhausted|_(usage|spend)_limit_exceeded")
_trust = cache(httpx2.create_ssl_context)


@dataclass(frozen=True)
class Server:
    """What a server says about itself."""

    kind: str
    """"openai", "vllm", "llamacpp" or "other"."""
    context: int
    weights: str | None = None
    """The Hugging Face name or folder that vLLM loaded."""


@dataclass
class Endpoint:
    """One model at one address. The SDK does the retrying."""

    model: str
    url: str
    key: str | None = field(repr=False)
    timeout: float
    max_retries: int

    def __post_init__(self) -> None:
        self._idle: list[Any] = []

    @property
    def official(self) -> bool:
        return is_official(self.url)

    @cached_property
    def client(self) -> Any:
        return self._connect()

    def _connect(self) -> Any:
        if self.official and not self.key:
            raise ModelError(
                "OpenAI needs a key. Set OPENAI_API_KEY before starting Jupyter, then connect again.\n"
                "For a server of your own, pass base_url=."
            )
        key = self.key or "no-key"  # Given none, the SDK would fall back on OPENAI_API_KEY.
        client = openai.OpenAI(
            base_url=self.url,
            api_key=key,
            default_headers={"Authorization": f"Bearer {key}"},
            timeout=openai.Timeout(self.timeout, connect=min(self.timeout, 10)),
            max_retries=self.max_retries,
            http_client=openai.DefaultHttpxClient(
                verify=_trust(), event_hooks={"response": [_spare_retries]}
            ),
        )
        if not self.official:
            # The SDK read these from the environment, where they were meant for OpenAI.
            client.organization = client.project = client.admin_api_key = None
        return client

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Send JSON and return JSON, sparing the time that the SDK's typed methods spend on converting."""
        # Each request in flight has its own client, because a shared one checks all its connections each time.
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._connect()
        try:
            return client.post(
                self.url + path, content=json.dumps(body).encode(), cast_to=httpx2.Response
            ).json()
        finally:
            self._idle.append(client)

    def redact(self, text: object) -> str:
        """Return a server's words, shortened and without the key, which some servers repeat."""
        return (str(text).replace(self.key, "[key]") if self.key else str(text))[:400]

    def refused_key(self) -> ModelError:
        if self.official:
            return ModelError("OpenAI refused the key. Put a valid one in OPENAI_API_KEY and connect again.")
        return ModelError(
            f"{self.url} {'refused the key' if self.key else 'needs a key'}. Pass api_key=, or "
            "api_key_env= with the name of the variable that holds it. OPENAI_API_KEY goes to OpenAI only."
        )

    def unreachable(self, error: Exception) -> ModelError:
        own = "Start the server, wait until it has loaded the model, and check base_url."
        remedy = "Check the network." if self.official else own
        return ModelError(f"Cannot reach {self.url} ({self.redact(error.__cause__ or error)}). {remedy}")

    @cached_property
    def server(self) -> Server:
        """Ask the server what it is, once."""
        if self.official:
            return Server("openai", 128_000)
        cards = self._cards("/models", "data", "id")
        kind = next((card.get("owned_by") for card in cards.values()), None)
        if kind not in ("vllm", "llamacpp"):
            return Server("other", SMALL_WINDOW)
        # llama.cpp answers to any name, so a wrong one would put another model's replies in the store.
        if (card := cards.get(self.model)) is None:
            served = ", ".join(repr(f"openai:{name}") for name in cards)
            raise ModelError(f"{self.url} does not serve {self.model!r}. Connect to {served}.")
        if kind == "vllm":
            return Server(kind, card.get("max_model_len") or SMALL_WINDOW, card.get("root"))
        # This is one slot's window, which may be less than -c. A router loads the named model to find it.
        props = self._get(f"{self.url.removesuffix('/v1')}/props?model={quote(self.model)}", self.timeout)
        return Server(kind, props.get("default_generation_settings", {}).get("n_ctx") or SMALL_WINDOW)

    @cached_property
    def ollama_window(self) -> int | None:
        """The window that Ollama gave the model, which it tells only once the model is loaded."""
        loaded = self._cards(f"{self.url.removesuffix('/v1')}/api/ps", "models", "name")
        return (loaded.get(self.model) or loaded.get(f"{self.model}:latest", {})).get("context_length")

    def _cards(self, path: str, listing: str, name: str) -> dict[Any, dict[str, Any]]:
        return {card.get(name): card for card in self._get(path).get(listing) or () if isinstance(card, dict)}

    def _get(self, path: str, timeout: float = 15) -> dict[str, Any]:
        try:
            found = self.client.get(path, cast_to=object, options={"timeout": timeout, "max_retries": 2})
        except openai.AuthenticationError:
            raise self.refused_key() from None
        except (openai.APIError, ValueError) as error:
            if isinstance(error, openai.APIConnectionError) or 502 <= getattr(error, "status_code", 0) <= 504:
                raise self.unreachable(error) from None
            return {}  # Not every compatible server describes itself.
        return found if isinstance(found, dict) else {}


def is_official(url: str) -> bool:
    """Say whether this is OpenAI's own API, or one of its regional hosts."""
    return url.startswith("https:") and f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def choose_url(base_url: str | None) -> str:
    """Return the server's address in one spelling, since it names stored replies."""
    try:
        parts = urlsplit(str(base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    # The address is stored with results, so it may hold no secret, and is not repeated here.
    if not valid or parts.username or parts.password or parts.query or parts.fragment:
        raise SettingError(
            'base_url must look like "http://localhost:8000/v1", with no password or query. '
            "Pass a key as api_key=."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/') or '/v1'}"


def choose_key(url: str, key: str | None, variable: str | None) -> str | None:
    """Return the key that may be sent to this address."""
    if key is None and variable is not None:
        if not (key := os.environ.get(variable)):
            # The value is not repeated, since it may be a key pasted in by mistake.
            raise SettingError("api_key_env must name an environment variable that holds the key. Set it.")
    elif key is None and is_official(url):
        key = os.environ.get("OPENAI_API_KEY")
    key = str(key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SettingError("The API key holds a line break or a character outside ASCII. Copy it again.")
    return key or None


def _spare_retries(response: Any) -> None:
    """Tell the SDK not to retry what is not implemented, or spent credit, which looks like a rate limit."""
    status = response.status_code
    if status == 501 or (status == 429 and NO_CREDIT.search(response.read().decode(errors="replace"))):
        response.headers["x-should-retry"] = "false"
