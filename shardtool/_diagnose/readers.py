"""inspect --for: why another reader would fail on some files, or misread them."""

from collections.abc import Iterator
from fnmatch import filter as matching
from itertools import islice

from shardtool._core.errors import reading
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._dataset.manifest import Manifest
from shardtool._diagnose.files import Described
from shardtool._diagnose.findings import Finding
from shardtool._diagnose.fixes import Family, Limits, mending_command
from shardtool._formats.webdataset.tar import read_samples
from shardtool._options.output import Encoding
from shardtool._targets import target_named
from shardtool._targets.base import Target, described
from shardtool._targets.huggingface import CARD, lost_members, needs_names

READER = "reader"
_SAMPLES = 10_000  # Late members are sought among so many samples of a tar.


def reader_findings(
    family: Family, manifest: Manifest | None, limits: Limits, context: Context
) -> Iterator[Finding]:
    if limits.reader and family.files and family.files[0].schema is not None:
        reasons = list(_reasons(family.files, manifest, target_named(limits.reader)))
        if limits.reader == "huggingface":
            reasons += _of_hugging_face(family.files, manifest, context)
        if reasons:
            yield Finding(READER, " ".join(reasons), mending_command(family, limits))


def _reasons(files: list[Described], manifest: Manifest | None, target: Target) -> Iterator[str]:
    first, label = files[0].file, target.label
    if first.format not in target.codecs:
        if first.format not in target.also_loads:
            yield f"{label} cannot load {first.kind.label}."
        return
    codecs = {
        c for f in files for c in f.details.get("codec", f.file.compression or "none").split(", ")
    }
    if unknown := sorted(codecs - set(target.codecs[first.format])):
        yield f"{label} cannot load files that are compressed with {listed(unknown)}."
    if target.index and not matching(first.dataset.children(), target.index):
        yield f"{label} needs a file that lists the shards, and there is no {target.index} here."
    lossless = bool(manifest and manifest.layout.get("lossless"))
    schemas = dict.fromkeys(each.schema for each in files if each.schema is not None)
    for schema in schemas if manifest or not target.index else ():
        if changes := target.changes(schema, Encoding(first.format, lossless=lossless)):
            yield f"{label} would fail on or misread some columns. It needs {described(changes)}."
        if twins := target.twins(schema.names):
            yield f"{label} cannot tell the columns {listed(twins)} apart."
        if changes or twins:
            return


def _of_hugging_face(
    files: list[Described], manifest: Manifest | None, context: Context
) -> Iterator[str]:
    has_card = manifest and any(side.path == CARD for side in manifest.side_files)
    if manifest and not has_card and needs_names(list(manifest.splits)):
        yield "Hugging Face datasets would rename or leave out a split whose name it does not know."
    if not has_card and (file := files[0].file).format == "webdataset":
        with reading(file.name, file.kind.label), file.stream() as stream:
            samples = (sample for run in read_samples(stream, context, False) for sample in run)
            first_rows: dict[str, int] = {}
            for row, sample in enumerate(islice(samples, _SAMPLES)):
                first_rows = dict.fromkeys(sample.members, row) | first_rows
        yield from lost_members(first_rows)
