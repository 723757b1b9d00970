"""From the files of a saved tokenizer to its definition: the one file that a dataset keeps.

A definition is a tokenizer.json, changed as transformers changes it on loading. What that format
has no place for, such as the end token, lies under SETTINGS in its model, where `tokenizers` passes
over a key that it does not know.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from shardtool._core.errors import ShardtoolError, UsageError, import_extra
from shardtool._core.storage import Place
from shardtool._core.storage.secrets import public_url
from shardtool._dataset.side_tables import tokenizer_name
from shardtool._steps.planner.environment import Environment
from shardtool._steps.shared.tokenizer import SETTINGS, tokenizer_of

Document = dict[str, Any]
Folder = Callable[[str], bytes | None]  # It gives the content of a file, if there is one.

_FILE, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SWITCHES = ("split_special_tokens", "sanitize_control_tokens")
# These classes of transformers take a tokenizer.json as it is, and the others build their own.
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_CLASS_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MATCHING = ("single_word", "lstrip", "rstrip", "normalized", "special")


def definition_of(name: str, environment: Environment) -> bytes:
    """Of the tokenizer at a path or URL, in a folder, or under a name on Hugging Face."""
    if base := environment.base:
        # An append must give the ids that the earlier runs gave, and those of a dataset without a
        # recipe read nothing but tokenizer.json.
        bare, kept = bare_definition_of(name, environment), base.manifest.side_files
        if not base.manifest.recipe or any(each.path == tokenizer_name(bare) for each in kept):
            return bare
    return environment.once(("definition", name), partial(_definition, name, environment))


def bare_definition_of(name: str, environment: Environment) -> bytes:
    """Without what the files beside tokenizer.json say."""

    def load() -> bytes:
        with _loading(name):
            return json.dumps(_opened(name, environment)[0]).encode()

    return environment.once(("bare definition", name), load)


def chat_definition_of(name: str, template: str | None, environment: Environment) -> bytes:
    """With its chat templates, or with the one in the file `template`."""

    def load() -> bytes:
        if template is None:
            with _loading(name):
                templates = _templates_in(_opened(name, environment)[1])
        elif (text := Place.parse(template, environment.storage).read()) is None:
            raise UsageError(f"chat: found no template at {public_url(template)}.")
        else:
            with _loading(template, "template"):
                templates = {"default": _template_text(text)}
        return _definition(name, environment, templates)

    return environment.once(("chat definition", name, template), load)


def fitted_entry(definition: bytes) -> dict[str, str]:
    """For the manifest. `ids` covers what each id means, which no setting or template changes."""
    meanings = json.dumps(_ids_in(json.loads(definition)), sort_keys=True).encode()
    return {
        "tokenizer": tokenizer_name(definition),
        "ids": hashlib.sha256(meanings).hexdigest()[:16],
    }


def _definition(
    name: str, environment: Environment, templates: dict[str, str] | None = None
) -> bytes:
    with _loading(name):
        document, folder = _opened(name, environment)
        config = _config_in(folder)
        if own_class := _own_class(config, folder):
            config = _CLASS_TOKENS[own_class] | config
        _follow(config, own_class, document)
        settings = document["model"].get(SETTINGS) or _settings(config, folder, document)
        if templates:
            settings["chat_templates"] = templates
        if settings:
            document["model"][SETTINGS] = settings
        definition = json.dumps(document).encode()
        tokenizer_of(definition)  # This is where a file that the library cannot take is refused.
        return definition


@contextmanager
def _loading(name: str, kind: str = "tokenizer") -> Iterator[None]:
    try:
        yield
    except ShardtoolError:
        raise
    except Exception as error:  # These libraries raise no narrower kind.
        reason = " ".join(str(error).split())[:200]
        raise UsageError(f"Cannot load the {kind} {public_url(name)}: {reason}") from None


def _opened(name: str, environment: Environment) -> tuple[Document, Folder]:
    """Its tokenizer.json, with nothing that cuts texts or leaves tokens to chance or the batch."""
    text, folder = environment.once((_FILE, name), partial(_found, name, environment))
    document = json.loads(text)
    if document["model"].get("dropout"):
        document["model"]["dropout"] = None
    return document | {"truncation": None, "padding": None}, folder


def _found(name: str, environment: Environment) -> tuple[bytes, Folder]:
    import_extra("tokenizers", "text", "A tokenizer")
    place = Place.parse(name, environment.storage)
    found = place.stat()
    folder: Folder
    if found and found.is_folder:
        folder = partial(_read, place)
    elif found and place.name == _FILE:
        folder = partial(_read, place.parent)
    elif found:  # The files beside one with a name of its own may belong to another tokenizer.
        folder = {_FILE: place.read()}.get
    elif _HUB_NAME.fullmatch(name) and not name.endswith(".json"):
        folder = _on_hub(name)
    else:
        folder = dict[str, bytes]().get
    if (text := folder(_FILE)) is None:
        raise UsageError(f"Found no {_FILE} at {public_url(name)}.")
    return text, folder


def _read(folder: Place, file: str) -> bytes | None:
    return (folder / file).read()


def _on_hub(name: str) -> Folder:
    """All files come from one revision. Offline, they are those that the cache holds."""
    from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    snapshot = Place(hf_hub_download(name, _FILE)).parent

    def read(file: str) -> bytes | None:
        if try_to_load_from_cache(name, file, revision=snapshot.name) is _CACHED_NO_EXIST:
            return None
        try:
            return Place(hf_hub_download(name, file, revision=snapshot.name)).read()
        except LocalEntryNotFoundError as error:
            # A mirror of the Hub may answer with a plain 404, which its client takes for an outage.
            answer = getattr(error.__cause__, "response", None)
            if constants.HF_HUB_OFFLINE or getattr(answer, "status_code", None) == 404:
                return None
            raise  # To go on without a file that may exist would change the ids in silence.
        except EntryNotFoundError:
            return None

    return read


def _json_in(folder: Folder, file: str) -> Document:
    return json.loads(folder(file) or "{}")


def _config_in(folder: Folder) -> Document:
    """transformers reads the older special_tokens_map.json only beside an older config."""
    config = _json_in(folder, _CONFIG)
    if "added_tokens_decoder" in config:
        return config
    return config | _json_in(folder, "special_tokens_map.json")


def _content(token: str | Document) -> str:
    return token if isinstance(token, str) else token["content"]


def _named_tokens(config: Document) -> dict[str, str | Document]:
    """Such as `eos_token`. A template gets them by these names."""
    extra = config.get("extra_special_tokens")
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    return {key: value for key, value in named.items() if value and isinstance(value, str | dict)}


def _ids_in(document: Document) -> dict[str, int]:
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
    return vocabulary | {each["content"]: each["id"] for each in document.get("added_tokens", ())}


def _own_class(config: Document, folder: Folder) -> str | None:
    """The class of transformers that builds this tokenizer, if it is one of _CLASS_TOKENS.

    Many later models name one of them wrongly, and transformers then passes over the name.
    """
    kind = (config.get("tokenizer_class") or "").removesuffix("Fast")
    if kind not in _CLASS_TOKENS:
        return None
    model_type = _json_in(folder, "config.json").get("model_type")
    return kind if model_type in (None, "gpt2", "llama") else None


def _follow(config: Document, own_class: str | None, document: Document) -> None:
    """Apply the settings that transformers puts above those of tokenizer.json."""
    if not config:
        return
    _add_tokens(config, document)
    if config.get("tokenizer_class") in _GENERIC_CLASSES:
        return
    normalizer, splitter = document.get("normalizer") or {}, document.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {own: config[key] for key, own in _BERT_SETTINGS.items() if key in config}
    adds_space = config.get("add_prefix_space")
    if splitter.get("type") == "ByteLevel" and adds_space is not None:
        splitter["add_prefix_space"] = adds_space
    # These two classes split a text in their own way, whatever tokenizer.json says.
    if own_class == "GPT2Tokenizer":
        as_bytes = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
        document["normalizer"] = None
        document["pre_tokenizer"] = as_bytes | {"add_prefix_space": bool(adds_space)}
    elif own_class == "LlamaTokenizer" and document["model"].get("byte_fallback"):
        scheme = "always" if config.get("legacy") else "first"
        document["normalizer"] = None
        document["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "never" if adds_space is False else scheme,
            "split": False,
        }


def _add_tokens(config: Document, document: Document) -> None:
    """Each token that the config names is matched whole, and gets a new id if it has none."""
    ids, added = _ids_in(document), {t["content"]: t for t in document.get("added_tokens", ())}
    by_id = config.get("added_tokens_decoder") or {}
    tokens = [by_id[number] for number in sorted(by_id, key=int)]
    known = {*added, *map(_content, tokens)}
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    named = _named_tokens(config)
    usual = [f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    special = [named[key] for key in dict.fromkeys([*usual, *named]) if key in named]
    for token in special + (extra if isinstance(extra, list) else []):
        if (content := _content(token)) not in known:
            known.add(content)
            given = token if isinstance(token, dict) else {"content": token}
            tokens.append(given | {"special": True})
    for token in tokens:
        content = token["content"]
        number = ids.setdefault(content, len(ids))
        matching = {key: token.get(key, False) for key in _MATCHING}
        added[content] = {"id": number, "content": content} | matching
    document["added_tokens"] = list(added.values())


def _settings(config: Document, folder: Folder, document: Document) -> Document:
    named = {key: _content(token) for key, token in _named_tokens(config).items()}
    settings: Document = {key: True for key in _SWITCHES if config.get(key)}
    # GPT-2 and its like leave some tokens to their class, and only the model's config has them.
    if "eos_token" not in config:
        model = _json_in(folder, "config.json")
        spellings = {number: token for token, number in _ids_in(document).items()}
        for key in ("bos_token", "eos_token"):
            number = model.get(f"{key}_id")
            if key not in config and isinstance(number, int) and number in spellings:
                named[key] = spellings[number]
    return settings | ({"special_tokens": named} if named else {})


def _template_text(content: bytes) -> str:
    return content.decode("utf-8-sig").replace("\r\n", "\n")


def _templates_in(folder: Folder) -> dict[str, str]:
    """Files of their own override the templates in the config."""
    files = {kind: folder(file) for kind, file in _TEMPLATE_FILES.items()}
    if found := {kind: _template_text(text) for kind, text in files.items() if text}:
        return found
    given = _json_in(folder, _CONFIG).get("chat_template") or {}
    if isinstance(given, str):
        return {"default": given}
    if isinstance(given, list):
        given = {each["name"]: each["template"] for each in given}
    return {kind: given[kind] for kind in _TEMPLATE_FILES if kind in given}
