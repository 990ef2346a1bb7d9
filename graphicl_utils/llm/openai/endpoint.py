"""Where requests go, which key goes with them, and what kind of server answers."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from graphicl_utils.errors import ModelError, SettingError, require

OPENAI_URL = "https://api.openai.com/v1"
# The SDK falls back on OPENAI_API_KEY when it is given no key.
NO_KEY = "no-key"
# Ollama's smallest default window. It does not report the one in use.
SMALL_WINDOW = 4096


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
    """One model at one address."""

    model: str
    url: str
    key: str | None = field(repr=False)

    @classmethod
    def choose(
        cls, model: str, base_url: str | None, api_key: str | None, api_key_env: str | None
    ) -> Endpoint:
        """Check the address, and pick the key that may be sent to it."""
        endpoint = cls(model, _tidy_url(base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL), None)
        if api_key is None and api_key_env is not None:
            if not (api_key := os.environ.get(api_key_env)):
                # The value is not repeated, since it may be a key pasted in by mistake.
                raise SettingError(
                    "api_key_env must name an environment variable that holds the key. Set it."
                )
        elif api_key is None and endpoint.official:
            api_key = os.environ.get("OPENAI_API_KEY")
        endpoint.key = str(api_key or "").strip() or None
        if endpoint.key and not (endpoint.key.isascii() and endpoint.key.isprintable()):
            raise SettingError("The API key holds a line break or a character outside ASCII. Copy it again.")
        return endpoint

    @property
    def official(self) -> bool:
        """Whether this is OpenAI's own API, or one of its regional hosts."""
        parts = urlsplit(self.url)
        return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")

    def client(self, kind: str, **options: Any) -> Any:
        """Return the SDK's "OpenAI" or "AsyncOpenAI" client."""
        if self.official and not self.key:
            raise ModelError(
                "OpenAI needs a key. Set OPENAI_API_KEY before starting Jupyter, then connect again.\n"
                "For a server of your own, pass base_url=."
            )
        key = self.key or NO_KEY
        client = getattr(require("openai", "An OpenAI-compatible model"), kind)(
            base_url=self.url, api_key=key, default_headers={"Authorization": f"Bearer {key}"}, **options
        )
        if not self.official:
            # The SDK read these from the environment, where they were meant for OpenAI.
            client.organization = client.project = client.admin_api_key = None
        return client

    def redact(self, text: object) -> str:
        """Return a server's words, shortened and without the key, which some servers repeat."""
        return (str(text).replace(self.key, "[key]") if self.key else str(text))[:400]

    def refused_key(self) -> ModelError:
        if self.official:
            return ModelError(
                "OpenAI refused the key. Put a valid one in OPENAI_API_KEY, then connect again."
            )
        return ModelError(
            f"{self.url} {'refused the key' if self.key else 'needs a key'}. Pass api_key=, or "
            "api_key_env= with the name of the variable that holds it. OPENAI_API_KEY goes to OpenAI only."
        )

    def unreachable(self, cause: object) -> ModelError:
        remedy = (
            "Check the network."
            if self.official
            else "Start the server, wait until it has loaded the model, and check base_url."
        )
        return ModelError(f"Cannot reach {self.url} ({self.redact(cause)}). {remedy}")

    @cached_property
    def server(self) -> Server:
        """Ask the server what it is, once."""
        if self.official:
            return Server("openai", 128_000)
        with self.client("OpenAI", timeout=15) as client:
            cards = self._get(client, "/models").get("data")
            cards = [card for card in cards if isinstance(card, dict)] if isinstance(cards, list) else []
            kind = cards[0].get("owned_by") if cards else None
            if kind not in ("vllm", "llamacpp"):
                return Server("other", SMALL_WINDOW)
            # llama.cpp answers to any name, so a wrong one would put another model's replies in the store.
            card = next((card for card in cards if card.get("id") == self.model), None)
            if card is None:
                served = ", ".join(repr(f"openai:{card.get('id')}") for card in cards)
                raise ModelError(f"{self.url} does not serve {self.model!r}. Connect to {served}.")
            if kind == "vllm":
                return Server(kind, card.get("max_model_len") or SMALL_WINDOW, card.get("root"))
            # This is one slot's window, which may be less than the server's -c.
            slot = self._get(client, f"{self.url.removesuffix('/v1')}/props").get(
                "default_generation_settings"
            )
            return Server(kind, (slot or {}).get("n_ctx") or SMALL_WINDOW)

    def _get(self, client: Any, path: str) -> dict[str, Any]:
        import openai

        try:
            found = client.get(path, cast_to=object)
        except openai.AuthenticationError:
            raise self.refused_key() from None
        except (openai.APIConnectionError, openai.InternalServerError) as error:
            raise self.unreachable(error.__cause__ or error) from None
        except (openai.APIError, ValueError):
            return {}  # Not every compatible server describes itself.
        return found if isinstance(found, dict) else {}


def _tidy_url(url: str) -> str:
    try:
        parts = urlsplit(str(url).strip())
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
