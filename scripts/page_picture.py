"""The top of a page that `inspect --html` writes, as a small picture for the README.

python page_picture.py docs/page.png
"""

import io
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from browser import Browser
from PIL import Image

ROWS = 200_000
COMMANDS = """
shardtool convert orders.parquet -o orders --where 'price > 5' --drop is_late \
    --split-by "CASE WHEN is_late THEN 'test' ELSE 'train' END"
shardtool inspect orders --html page.html
"""

random = np.random.default_rng(0)
is_late = np.arange(ROWS) > 0.8 * ROWS
labels = np.array(["kept", "exchanged", "refunded", "disputed"])
early, late = (
    random.choice(labels, ROWS, p=p) for p in ([0.7, 0.2, 0.1, 0], [0.66, 0.2, 0.1, 0.04])
)
orders = {
    "price": random.lognormal(3 + 0.45 * is_late, 0.6),
    "age": random.normal(42, 11, ROWS).clip(18, 90).round(1),
    "label": np.where(is_late, late, early),
    "is_late": is_late,
}
with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(Browser()) as browser:
    pq.write_table(pa.table(orders), "orders.parquet")
    subprocess.run(["sh", "-ec", COMMANDS], check=True)
    browser.open("page.html", width=1100, height=1400)
    bottom = browser.evaluate("document.querySelector('.cards').getBoundingClientRect().bottom")
    picture = Image.open(io.BytesIO(browser.screenshot())).crop((0, 0, 1100, int(bottom) + 8))
picture.convert("RGB").quantize(256).save(Path(sys.argv[1]), optimize=True)
