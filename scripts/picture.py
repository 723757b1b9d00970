"""A command's real output as an SVG picture, for the README.

python picture.py docs/inspect.svg shardtool inspect events.parquet
"""

import io
import os
import shlex
import subprocess
import sys
from html import escape
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLOURS = {1: "#ff7b72", 2: "#7ee787", 3: "#e3b341", 6: "#79c0ff"}  # by ANSI number
COLUMNS = 80

terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
output = subprocess.check_output(sys.argv[2:], text=True, env=os.environ | terminal)
console, rows = Console(file=io.StringIO()), []
lines = Text.from_ansi(f"$ {shlex.join(sys.argv[2:])}\n{output.rstrip()}").wrap(console, COLUMNS)
for number, line in enumerate(lines):
    spans = []
    for text, style, _ in line.render(console):
        colour = COLOURS.get(style.color.number or 0) if style and style.color else None
        fill = colour or ("#8b949e" if style and style.dim else "#e6edf3")
        weight = "bold" if style and style.bold else "normal"
        spans.append(f'<tspan fill="{fill}" font-weight="{weight}">{escape(text)}</tspan>')
    rows.append(f'<text x="16" y="{28 + 18 * number}" xml:space="preserve">{"".join(spans)}</text>')
size = f'width="{32 + 8 * COLUMNS}" height="{28 + 18 * len(lines)}"'
opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">'
background = f'<rect {size} rx="8" fill="#0d1117"/>'
Path(sys.argv[1]).write_text("\n".join([opening, background, *rows, "</svg>\n"]))
