"""Put the two real tokenizers that some tests use into Hugging Face's cache. They take 6 MB."""

from huggingface_hub import snapshot_download

FILES = ["tokenizer*.json", "special_tokens_map.json", "config.json", "*.jinja"]

for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"):
    snapshot_download(name, allow_patterns=FILES)
