"""What the plug-in adds to `xdsl-opt`, what one call costs, and the memory for ResNet-50."""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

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
RUN_MODEL = """
import resource, sys, numpy, xdsl_relax
xdsl_relax.compile(sys.argv[1], cache=False)(numpy.ones((1, 3, 224, 224), "float32"))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
RUN_PEER = """
import resource, sys, numpy, onnxruntime
image = numpy.ones((1, 3, 224, 224), "float32")
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": image})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
SAVE_MODEL = "import sys, networks, onnx; onnx.save(networks.resnet(50), sys.argv[1])"


def peak_memory() -> None:
    """Each in a process of its own, started from one that has stayed small."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/resnet50.onnx"
        subprocess.check_call([sys.executable, "-c", SAVE_MODEL, path], cwd=Path(__file__).parent)
        ours, peer = (
            int(subprocess.check_output([sys.executable, "-c", script, path])) * 1024 / 1e6
            for script in (RUN_MODEL, RUN_PEER)
        )
    print(f"peak memory for ResNet-50: {ours:.0f} MB, {ours / peer:.1f} times ONNX Runtime's")


def main() -> None:
    peak_memory()
    runs = [float(subprocess.check_output([sys.executable, "-c", LOAD_PLUGIN])) for _ in range(11)]
    print(f"loading the plug-in: {statistics.median(runs) * 1e3:.1f} ms (median of 11)")

    x = np.ones(8, "float32")
    function = rx.compile(rx.trace(lambda x: x + x, x), threads=1, cache=False)
    seconds = min(timeit.repeat(lambda: function(x), number=10_000, repeat=5)) / 10_000
    print(f"one native call on 8 elements: {seconds * 1e6:.1f} µs (best of 5 x 10,000)")


if __name__ == "__main__":
    main()
