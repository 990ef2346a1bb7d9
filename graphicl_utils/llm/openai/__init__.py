"""OpenAI's service, and any server that speaks its protocol."""
