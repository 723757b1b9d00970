"""Which columns get a tar member of their own. All others are fields of the `.json` member."""

import re
from collections.abc import Collection

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes, is_nested, is_number, is_tensor
from shardtool._core.errors import UsageError
from shardtool._core.names import distinct, unknown

SHARED = "json"
SNIFFED = ".*"  # At the end of a member's name, this stands for each value's own extension.
# For each column, this gives its member's "name", and what it "holds".
Members = dict[str, dict[str, str]]

INTEGER_EXTENSIONS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
_PICKLE_EXTENSIONS = {"pkl", "pickle", "pyd", "pth"}


def plan_members(
    schema: pa.Schema, chosen: tuple[tuple[str, str], ...], media: Collection[str]
) -> Members:
    members: Members = {}
    for column, extension in chosen:
        if column not in schema.names:
            raise unknown(column, schema.names, "--member")
        name = extension.lower().removeprefix(".")
        holds = _chosen_content(schema.field(column), name)
        if name in (member["name"] for member in members.values()) or column in members:
            raise UsageError(
                f"--member {column}={extension} repeats a column or a name. Give each column "
                f"one name of its own, such as {column}=second.{name}."
            )
        members[column] = {"name": name, "holds": holds}
    natural = [f for f in schema if f.name not in members and _natural_content(f.type)]
    # Readers fold case and split at dots and slashes, so the true names live in the header.
    stems = [re.sub(r"[^a-z0-9_-]", "_", f.name.lower()).lstrip("_")[:60] for f in natural]
    taken = sorted({m["name"].partition(".")[0] for m in members.values() if "." in m["name"]})
    for field, stem in zip(natural, distinct(taken + stems)[len(taken) :], strict=True):
        holds = _natural_content(field.type)
        holds = "media" if holds == "bytes" and field.name in media else holds
        members[field.name] = {
            "name": stem + (".npy" if holds == "npy" else SNIFFED),
            "holds": holds,
        }
    return {name: members[name] for name in schema.names if name in members}


def _natural_content(kind: pa.DataType) -> str:
    if is_tensor(kind) and (is_number(kind.value_type) or pa.types.is_boolean(kind.value_type)):
        return "npy"
    return "bytes" if is_bytes(kind) else ""


def _chosen_content(field: pa.Field, name: str) -> str:
    flag, kind, extension = f"--member {field.name}={name}", field.type, name.rpartition(".")[2]
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*(\.[a-z0-9_-]+)*", name) or len(name) > 60:
        raise UsageError(f"{flag}: an extension is up to 60 letters, digits, dots, '-' and '_'.")
    if name == SHARED:
        raise UsageError(f"{flag}: that member holds the other columns. Try {field.name}=own.json.")
    natural = _natural_content(kind)
    if natural == "bytes":
        return natural
    if extension == "json":
        return "json"
    if extension in _PICKLE_EXTENSIONS:
        problem = "readers would unpickle it"
    elif (extension == "npy") != (natural == "npy"):
        problem = "tensors of numbers, and nothing else, are written as npy"
    elif is_nested(kind) and not natural:
        problem = "a nested column needs a name that ends in .json"
    elif extension in INTEGER_EXTENSIONS and not pa.types.is_integer(kind):
        problem = f"readers decode .{extension} as an integer"
    else:
        return natural or "text"
    raise UsageError(f"{flag} does not suit a column of type {kind}: {problem}.")
