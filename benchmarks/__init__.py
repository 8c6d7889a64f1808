"""Measurements. Run each from the root of the checkout, as `python -m benchmarks.NAME`."""

import os
import sys
from pathlib import Path

# Every figure is for one core. This must come before NumPy and torch start their threads.
for _library in "OMP", "OPENBLAS", "MKL":
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")

# The tests' daemons and callers serve here too.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
