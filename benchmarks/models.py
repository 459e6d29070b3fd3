"""Whole models at batch 1, against ONNX Runtime and OpenVINO in the same run.

python benchmarks/models.py [GROUP | NAME | model.onnx]... [--threads 1 2] [--chart FILE.svg]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networks
import numpy as np
import onnx
from chart import draw
from exports import path_of
from runtimes import Inputs, Runner, check_accuracy, first_result, ours, peers, ratio
from timing import geometric_mean, time_in_turns

TOKENS = 128
STATIC: dict[str, Callable[[], onnx.ModelProto]] = {
    "ResNet-50": partial(networks.resnet, 50),
    "ResNet-18": partial(networks.resnet, 18),
    "SqueezeNet": networks.squeezenet,
    "MobileNetV2": networks.mobilenet_v2,
    "MiniLM-L6": lambda: onnx.load(path_of("minilm")),
}
"""These are compiled for one set of shapes. The others keep their open sizes."""
GROUPS = {
    "static": list(STATIC),
    "float32": ["minilm", "resnet50", "dinov2", "whisper_encoder"],
    "converted": [
        *(f"minilm_{form}" for form in ("int8", "int4", "float16", "optimized")),
        "resnet50_qdq",
    ],
}
ORIGINALS = {name: name.split("_")[0] for name in GROUPS["converted"] if "optimized" not in name}


def make_inputs(model: onnx.ModelProto) -> Inputs:
    """An open first size is 1, and any other is `TOKENS`."""
    random, weights = np.random.default_rng(0), {each.name for each in model.graph.initializer}
    inputs = {}
    for each in model.graph.input:
        if each.name in weights:
            continue
        type = each.type.tensor_type
        shape = [
            size.dim_value or (TOKENS if axis else 1) for axis, size in enumerate(type.shape.dim)
        ]
        if type.elem_type == onnx.TensorProto.FLOAT:
            inputs[each.name] = random.standard_normal(shape, np.float32)
        else:
            low, high = {"input_ids": (0, 30000), "attention_mask": (1, 2)}.get(each.name, (0, 2))
            inputs[each.name] = random.integers(low, high, shape)
    return inputs


def measure(name: str, threads: int, rounds: int) -> dict[str, float]:
    if name in STATIC:
        model = STATIC[name]()
        source, inputs = model.SerializeToString(), make_inputs(model)
    else:
        source = name if name.endswith(".onnx") else path_of(name)
        inputs = make_inputs(onnx.load(source, load_external_data=False))
    fixed = inputs if name in STATIC else None
    run, compile_seconds = ours(source, threads, fixed)
    runs: dict[str, Runner] = {"xdsl-relax": run, **dict(peers(source, threads, fixed))}
    exact = first_result(ORIGINALS[name], inputs) if name in ORIGINALS else None
    error = check_accuracy(name, runs, inputs, exact)
    calls = {runtime: partial(run, inputs) for runtime, run in runs.items()}
    times = time_in_turns(calls, rounds, 0.1 * (threads > 1), warm_up=2, calls=4)
    columns = " | ".join(f"{seconds * 1e3:.2f}" for seconds in times.values())
    figures = f"{ratio(times):.2f} | {compile_seconds:.1f} | {error}"
    print(f"| {Path(name).stem} | {threads} | {columns} | {figures} |", flush=True)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(GROUPS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    print("| Model | Threads | Ours | ONNX Runtime | OpenVINO | Ratio | Compile, s | Error |")
    print("|---" * 8 + "|")
    results = {}
    for group in arguments.models:
        cases = [(name, n) for name in GROUPS.get(group, [group]) for n in arguments.threads]
        results |= {case: measure(*case, arguments.rounds) for case in cases}
        if group in GROUPS:
            mean = geometric_mean(ratio(results[case]) for case in cases)
            print(f"| **{group}**, geometric mean | | | | | **{mean:.2f}** | | |")
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
