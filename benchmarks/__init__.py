"""Measurements. Run each from the root of the checkout, as `python -m benchmarks.NAME`."""

import os

# Every figure is for one core. This must come before NumPy and torch start their threads.
for _library in "OMP", "OPENBLAS", "MKL":
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")
