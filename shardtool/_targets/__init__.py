"""Other people's readers, for --for. Each is a module beside this file, and a line in the table."""

import importlib
from dataclasses import replace

from shardtool._core.errors import UsageError
from shardtool._options.output import Encoding
from shardtool._options.values import check_choice
from shardtool._targets.base import Target

TARGETS = {"huggingface": "HuggingFace", "spark": "Spark", "tfds": "Tfds", "wids": "Wids"}


def target_named(name: str) -> Target:
    check_choice(name, TARGETS, "--for")
    return getattr(importlib.import_module(f"{__name__}.{name}"), TARGETS[name])()


def encoding_for(encoding: Encoding, is_format_given: bool) -> Encoding:
    """With the format and the codec that the reader needs. Refuses those that it cannot load."""
    if encoding.reader is None:
        return encoding
    target = target_named(encoding.reader)
    format = encoding.format if is_format_given else next(iter(target.codecs))
    if format not in target.codecs:
        raise UsageError(f"--for {encoding.reader} cannot load --format {format}. Leave one out.")
    codec = (encoding.compression or target.codecs[format][0]).lower()
    if codec not in target.codecs[format]:
        raise UsageError(
            f"--for {encoding.reader} takes --compression {' or '.join(target.codecs[format])}, "
            f"and not {codec}."
        )
    return replace(encoding, format=format, compression=codec)
