"""Write a few days of made-up click logs for `make demo`: python demo_logs.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from workloads import clicks

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for day in range(1, 5):
    clicks(folder / f"day{day}.csv", 0.025, np.random.default_rng(day))
