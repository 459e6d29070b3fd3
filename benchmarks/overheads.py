"""What the plug-in adds to `xdsl-opt`, and what one call costs."""

import statistics
import subprocess
import sys
import timeit

import numpy as np

import xdsl_relax as rx

# Timed inside the process, since the noise of starting one is larger than what is measured.
LOAD_PLUGIN = """
import time
from importlib.metadata import entry_points
import xdsl.xdsl_opt_main
plugin = entry_points(group="xdsl.universe")["xdsl_relax"]
start = time.perf_counter()
plugin.load()
print(time.perf_counter() - start)
"""


def main() -> None:
    runs = [float(subprocess.check_output([sys.executable, "-c", LOAD_PLUGIN])) for _ in range(11)]
    print(f"loading the plug-in: {statistics.median(runs) * 1e3:.1f} ms (median of 11)")

    x = np.ones(8, "float32")
    function = rx.compile(rx.trace(lambda x: x + x, x), threads=1, cache=False)
    seconds = min(timeit.repeat(lambda: function(x), number=10_000, repeat=5)) / 10_000
    print(f"one native call on 8 elements: {seconds * 1e6:.1f} µs (best of 5 x 10,000)")


if __name__ == "__main__":
    main()
