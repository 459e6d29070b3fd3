"""Differential testing on random programs. `python -m fuzz --help`, from `tests/`."""

import os

os.environ["XDSL_RELAX_CACHE_GB"] = "0"
