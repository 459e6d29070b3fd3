"""The time of a first compile in a new process, imports included, beside another checkout's.

    python benchmarks/compile_time.py --against ../old model.onnx ...
    python benchmarks/compile_time.py chain columns

A program is an ONNX file, or the name of a generated graph; by default, all of those. The cache is
on but empty, as a new user's is. CPU time includes that of the worker processes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
# The peak is read from /proc, because `ru_maxrss` starts at the parent's.
COMPILE = """
import os, re, sys, time
start = time.perf_counter()
import xdsl_relax
assert xdsl_relax.__file__.startswith(os.getcwd())
xdsl_relax.compile(sys.argv[1])
seconds, status = time.perf_counter() - start, "/proc/self/status"
peak = re.search(r"VmHWM:\\s*(\\d+)", open(status).read())[1] if os.path.exists(status) else 0
print([seconds, sum(os.times()[:4]), int(peak) * 1024 / 1e6])
"""


class Graph:
    """An ONNX graph that is being built, on one float input named `x`."""

    def __init__(self) -> None:
        self.nodes, self.weights = [], []
        self.shape = [8, 64]
        self._rng = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: str | np.ndarray, **attributes) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) / 8

    def repeat(self, layer: Callable[[str], str], nodes: int) -> list[str]:
        """Stacks layers until there are that many nodes, and gives each one's result."""
        results = [layer("x")]
        while len(self.nodes) < nodes:
            results.append(layer(results[-1]))
        return results

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        results = [onnx.ValueInfoProto(name=each) for each in outputs]
        graph = helper.make_graph(self.nodes, "graph", [x], results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def chain(g: Graph, nodes: int) -> list[str]:
    return g.repeat(lambda x: g("Tanh", g("Add", g("Mul", x, g.random(64)), x)), nodes)[-1:]


def dense(g: Graph, nodes: int) -> list[str]:
    def layer(x: str) -> str:
        return g("Relu", g("Add", g("MatMul", x, g.random(64, 64)), g.random(64)))

    return g.repeat(layer, nodes)[-1:]


def residual(g: Graph, nodes: int) -> list[str]:
    def block(x: str) -> str:
        y = g("Relu", g("Conv", x, g.random(16, 16, 3, 3), g.random(16), pads=[1] * 4))
        return g("Relu", g("Add", x, g("Conv", y, g.random(16, 16, 1, 1))))

    g.shape = [1, 16, 14, 14]
    return g.repeat(block, nodes)[-1:]


def attention(g: Graph, nodes: int) -> list[str]:
    def block(x: str) -> str:
        y = g("LayerNormalization", x, g.random(64), g.random(64))
        q, k, v = (g("MatMul", y, g.random(64, 64)) for _ in range(3))
        scores = g("Softmax", g("MatMul", q, g("Transpose", k, perm=[0, 2, 1])))
        return g("Add", x, g("MatMul", scores, v))

    g.shape = ["batch", "length", 64]
    return g.repeat(block, nodes)[-1:]


def columns(g: Graph, nodes: int) -> list[str]:
    """Scales each column of a table, and concatenates them."""
    g.shape = ["rows", nodes // 3]
    picked = (g("Gather", "x", np.array([n]), axis=1) for n in range(nodes // 3))
    scaled = [g("Mul", g("Sub", each, g.random(1)), g.random(1)) for each in picked]
    return [g("Concat", *scaled, axis=1)]


def ensemble(g: Graph, nodes: int) -> list[str]:
    """Sums the results of many small models."""
    return [g("Sum", *(g("Relu", g("MatMul", "x", g.random(64, 8))) for _ in range(nodes // 2)))]


def outputs(g: Graph, nodes: int) -> list[str]:
    return g.repeat(lambda x: g("Sigmoid", g("Add", x, g.random(64))), nodes)


GRAPHS = {f.__name__: f for f in (chain, dense, residual, attention, columns, ensemble, outputs)}


def measure(checkout: Path, model: Path) -> list[float]:
    """Seconds, seconds of CPU time, and the peak of memory in megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "xdsl_relax").symlink_to(checkout.resolve())
        settings = {"XDSL_RELAX_CACHE": f"{folder}/cache", "XDSL_RELAX_CACHE_GB": "10"}
        command = [sys.executable, "-c", COMPILE, model.absolute()]
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", default=list(GRAPHS))
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="has pyproject.toml")
    parser.add_argument("--nodes", type=int, default=5000, help="of a generated graph")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = [ROOT, *filter(None, [options.against])]
    beside = " Other | Ratio |" * bool(options.against)
    header = f"| Program | Seconds |{beside} CPU seconds |{beside} MB |{beside}"
    print(header, "|---" * (header.count("|") - 1) + "|", sep="\n")
    ratios = []
    for program in options.programs:
        with tempfile.TemporaryDirectory() as folder:
            if program in GRAPHS:
                graph, model = Graph(), Path(folder, "model.onnx")
                onnx.save(graph.model(GRAPHS[program](graph, options.nodes)), model)
            else:
                model = Path(program)
            turns = [[measure(each, model) for each in checkouts] for _ in range(options.rounds)]
        figures = np.median(turns, 0).T
        if options.against:
            figures = np.column_stack([figures, figures[:, 0] / figures[:, 1]])
            ratios.append(figures[0, -1])
        print(f"| {program} | {' | '.join(f'{each:.2f}' for each in figures.flat)} |", flush=True)
    if ratios:
        print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
