"""OpenAI's service, and any server that speaks its protocol."""

from graphicl_utils.errors import require

require("openai", "An OpenAI-compatible model")
