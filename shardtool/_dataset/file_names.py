"""The names of a dataset's files. Only files with such names are ever deleted."""

import re

from shardtool._dataset import hive

MANIFEST = ".manifest.json"
WORK_FOLDER = ".shardtool"
SHARD_NAME = re.compile(r"[\w-]+-\d{5,}-of-\d{5,}(\.r\d+)?\.[a-z.]+", re.ASCII)
SIDE_TABLE_NAME = re.compile(
    r"\.(vocabulary|keys|stats)-[0-9a-f]{16}\.ipc|\.tokenizer-[0-9a-f]{16}\.json"
)
SIDE_FILE_NAME = re.compile(
    rf"{SIDE_TABLE_NAME.pattern}|\.huggingface\.yaml|\.wids(-[\w-]+)?\.json"
    r"|(dataset_info|features)\.json|\w[\w -]{0,99}\.labels\.txt"
)


def shard_name(split: str | None, number: int, count: int, extension: str, append: int = 0) -> str:
    width, mark = max(5, len(str(count))), f"-a{append:05}" if append else ""
    return f"{split or 'part'}{mark}-{number:0{width}}-of-{count:0{width}}{extension}"


def rewritten_path(path: str, update: int) -> str:
    """A new name, so that no reader takes it for the old shard. It sorts where that one did."""
    return re.sub(r"(-of-\d+)(?:\.r\d+)?(\.[a-z.]+)$", rf"\1.r{update}\2", path)


def is_shard_path(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(SHARD_NAME.fullmatch(name)) and all(map(hive.FOLDER_NAME.fullmatch, folders))


def is_of_update(path: str, update: int) -> bool:
    """Whether the append or the rewrite with this number would have made a shard of this name."""
    marks = rf"(-a{update:05}-\d+-of-\d+|\.r{update})\.[a-z.]+$"
    return bool(re.search(marks, path)) and is_shard_path(path)
