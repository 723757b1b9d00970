"""Hugging Face's `tokenizers`, before and after its 1.0, as transformers needs the older."""

import json
import os
import re
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import UsageError, import_extra
from shardtool._core.memory import OLDER_TOKENIZING_COPIES, TOKENIZING_COPIES
from shardtool._core.storage import Place
from shardtool._core.storage.secrets import public_url
from shardtool._steps.environment import Environment

TOKENS = pa.list_(pa.int32())
_FILE = "tokenizer.json"
_LONG_TEXT = 100  # From so many tokens on, an array for each text is faster than a list.


def definition_of(name: str | Place, environment: Environment) -> bytes:
    """The tokenizer.json at a path or URL, in a folder, or under a name on Hugging Face."""
    place = name if isinstance(name, Place) else Place.parse(name, environment.storage)
    return environment.once((_FILE, name), lambda: _definition(str(name), place))


def _definition(name: str, place: Place) -> bytes:
    import_extra("tokenizers", "text", "tokenize")
    found = place.stat()
    text = (place / _FILE if found.is_folder else place).read() if found else None
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not name.endswith(".json")
    if text is None and (found or not is_hub_name):
        raise UsageError(f"tokenize: found no {_FILE} at {public_url(name)}.")
    try:
        definition = _steady(json.loads(_from_hub(name) if text is None else text))
        tokenizer_of(definition)
    except Exception as error:  # These libraries raise no narrower kind.
        reason = " ".join(str(error).split())[:200]
        raise UsageError(
            f"tokenize: cannot load the tokenizer {public_url(name)}: {reason}"
        ) from None
    return definition


def _from_hub(name: str) -> bytes:
    from huggingface_hub import hf_hub_download

    return Place(hf_hub_download(name, _FILE)).read() or b""


def _steady(document: dict[str, Any]) -> bytes:
    """Without the settings that would cut texts, or make tokens depend on chance or the batch."""
    if document["model"].get("dropout"):
        document["model"]["dropout"] = None
    return json.dumps(document | {"truncation": None, "padding": None}).encode()


class Tokenizer:
    def __init__(self, definition: bytes) -> None:
        library = import_extra("tokenizers", "text", "tokenize")
        loaded = library.Tokenizer.from_str(definition.decode())
        self._is_compiled = hasattr(loaded, "compile")
        if self._is_compiled and os.environ.get("TOKENIZERS_PARALLELISM") == "false":
            library.set_max_threads(1)  # It no longer reads that variable itself.
        loaded = loaded.compile() if self._is_compiled else loaded
        self._encode = loaded.encode_batch if self._is_compiled else loaded.encode_batch_fast
        self.token_to_id = loaded.token_to_id
        self.copies = TOKENIZING_COPIES if self._is_compiled else OLDER_TOKENIZING_COPIES

    def encode(self, texts: list[str]) -> pa.Array:
        encodings = self._encode(texts)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if self._is_compiled and lengths.sum() > _LONG_TEXT * len(texts):
            ids = np.concatenate([np.from_dlpack(e.ids_dlpack) for e in encodings], dtype=np.int32)
        else:
            ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
        return arrays.make_list(TOKENS, lengths, pa.array(ids), None)


tokenizer_of = lru_cache(4)(Tokenizer)
