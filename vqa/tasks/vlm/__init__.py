"""Vision-language models: scored as they are, or tuned with adapters."""
