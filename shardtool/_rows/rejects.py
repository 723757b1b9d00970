"""The rows that were dropped as bad, as JSON lines in scratch, for --rejects."""

import json
import threading

from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, counted


class Rejects:
    """Threads may add to it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._adding = scratch, threading.Lock()
        self._lines: list[tuple[int, str]] = []
        self._size = 0
        self._files: list[Place] = []

    def add(self, place_in_list: int, content_json: str, **facts: object) -> None:
        line = f'{json.dumps(facts)[:-1]}, "content": {content_json}}}\n'
        with self._adding:
            self._lines.append((place_in_list, line))
            self._size += len(line)
            if self._size > 2 * MB:
                self._save()

    def _save(self) -> None:
        lines, self._lines, self._size = sorted(self._lines), [], 0
        self._files.append(self._scratch.new_file())
        self._files[-1].write("".join(line for _, line in lines).encode(), durable=False)

    def files(self) -> list[Place]:
        if self._lines:
            self._save()
        return self._files


def check_bad_rows(count: int, most: int | None, examples: str = "") -> None:
    if most is not None and count > most:
        raise DataError(
            f"Found {counted(count, 'bad row')} so far, more than --max-bad-rows {most:,}"
            + (f": {examples}." if examples else ". --rejects FILE lists them.")
        )
