"""The progress bar. Imported only where there is a terminal."""

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.text import Text

from shardtool._core.words import format_size


class _Amounts(ProgressColumn):
    def render(self, task: Task) -> Text:
        rows, size = task.fields["rows"], task.fields["size"]
        parts = [f"{rows:,} rows"] if rows else []
        if size and task.elapsed:
            parts += [format_size(size), f"{format_size(size / task.elapsed)}/s"]
        return Text("  ".join(parts))


def make_bar() -> Progress:
    columns = "{task.description:<10}", BarColumn(bar_width=20), _Amounts(), TimeRemainingColumn()
    # Standard output may carry a shard, so it must not be routed through the display.
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
