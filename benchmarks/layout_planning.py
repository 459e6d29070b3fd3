"""How the time of layout planning and partitioning grows with the size of a residual network.

python benchmarks/layout_planning.py
"""

import argparse
import time

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import xdsl_relax as rx
from xdsl_relax import dpl, ops, registry
from xdsl_relax.passes import ConvertLayoutPass, PartitionPass

CHANNELS = 6
"""Not a multiple of 4, so that a blocked layout has padding to track."""
OPS_PER_BLOCK = 7


def residual_network(size: int) -> ModuleOp:
    """About `size` ops, not counting a constant for each weight."""
    weight = np.ones((CHANNELS, CHANNELS, 3, 3), "float32")
    bias = np.ones((CHANNELS, 1, 1), "float32")

    def network(x):
        for _ in range(size // OPS_PER_BLOCK + 1):
            y = ops.nn.relu(ops.nn.conv2d(x, weight, padding=1) + bias)
            x = ops.nn.relu(x + (ops.nn.conv2d(y, weight, padding=1) + bias))
        return x

    return rx.trace(network, rx.TensorSpec((1, CHANNELS, 14, 14), "float32"))


def seconds(size: int, step: ModulePass) -> float:
    module = residual_network(size)
    start = time.process_time()
    step.apply(Context(), module)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    conv = dpl.is_op("relax.add")(dpl.is_op("relax.nn.conv2d"), dpl.is_const())
    patterns = {"conv": conv, "add": dpl.is_op("relax.add"), "relu": dpl.is_op("relax.nn.relu")}
    registry.register_backend("npu", patterns, {"relax.nn.conv2d": ("NHWC", "OHWI")})
    steps = {layout: ConvertLayoutPass(layout=layout) for layout in ("NHWC", "NCHW4c")}
    print(f"CPU seconds, best of {repeats}\n{'':10}{'1,000 ops':>11}{'10,000 ops':>12}  ratio")
    for name, step in (steps | {"partition": PartitionPass("npu", merge=True)}).items():
        times = [[seconds(size, step) for size in (1000, 10_000)] for _ in range(repeats)]
        small, large = np.min(times, axis=0)
        print(f"{name:10}{small:11.2f}{large:12.2f}{large / small:7.1f}")


if __name__ == "__main__":
    main()
