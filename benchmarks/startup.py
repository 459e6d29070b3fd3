"""The time and the peak memory of a new process, up to a model's first result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

INPUTS = {
    "MiniLM": "dict.fromkeys(['input_ids', 'attention_mask', 'token_type_ids'], "
    "numpy.ones((1, 128), 'int64'))",
    "ResNet-50": "{'image': numpy.ones((1, 3, 224, 224), 'float32')}",
}
OURS = "import xdsl_relax; xdsl_relax.compile(path)(**inputs)"
PEER = "import onnxruntime; onnxruntime.InferenceSession(path).run(None, inputs)"
# In processes of their own, since a child's peak memory starts at its parent's.
PATHS = {
    "MiniLM": "from huggingface_hub import hf_hub_download as get;"
    "print(get('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'))",
    "ResNet-50": "import networks, onnx, sys;"
    "onnx.save(networks.resnet(50), path := f'{sys.argv[1]}/resnet50.onnx'); print(path)",
}
ROUNDS = 5


def python(script: str, *arguments: str) -> str:
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


def start(model: str, path: str, runtime: str) -> tuple[float, float]:
    """Seconds from before Python starts, and megabytes."""
    script = (
        f"import numpy, resource, sys, time; path, inputs = sys.argv[1], {INPUTS[model]}\n"
        f"{runtime}\n"
        "print(time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    before = time.time()
    after, kibibytes = map(float, python(script, path).split())
    return after - before, kibibytes * 1024 / 1e6


def main() -> None:
    print("| Model | Start | Seconds | ONNX Runtime | Ratio | MB | ONNX Runtime | Ratio |")
    print("|---" * 8 + "|")
    for model in sys.argv[1:] or INPUTS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(XDSL_RELAX_CACHE=f"{folder}/cache", XDSL_RELAX_CACHE_GB="10")
            path = python(PATHS[model], folder)
            first = start(model, path, OURS)
            turns = [[start(model, path, each) for each in (OURS, PEER)] for _ in range(ROUNDS)]
        second, peer = (list(map(statistics.median, zip(*each))) for each in zip(*turns))
        for name, ours in (("first", first), ("second", second)):
            pairs = zip(ours, peer, (2, 0))
            cells = (f"{a:.{digits}f} | {b:.{digits}f} | {a / b:.2f}" for a, b, digits in pairs)
            print(f"| {model} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
