"""Any Hugging Face chat model, run in this process."""
