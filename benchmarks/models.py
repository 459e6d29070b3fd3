"""Whole networks at batch 1 in float32, against ONNX Runtime and OpenVINO in the same run.

python benchmarks/models.py [NAME | model.onnx]... [--threads 1 2] [--chart docs/performance.svg]
"""

import argparse
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import openvino
from huggingface_hub import hf_hub_download
from timing import geometric_mean, time_in_turns

import xdsl_relax as rx

TOKENS = 128
MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "ResNet-50": partial(networks.resnet, 50),
    "ResNet-18": partial(networks.resnet, 18),
    "SqueezeNet": networks.squeezenet,
    "MobileNetV2": networks.mobilenet_v2,
    "MiniLM-L6": lambda: onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
}
Inputs = Mapping[str, np.ndarray]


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


def peers(
    model: onnx.ModelProto | str, threads: int, fixed: Inputs | None = None
) -> Iterator[tuple[str, Callable[[Inputs], Sequence[np.ndarray]]]]:
    """OpenVINO is told the shapes of the `fixed` inputs."""
    source = model if isinstance(model, str) else model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(source, options)
    yield "ONNX Runtime", lambda inputs: session.run(None, inputs)
    core = openvino.Core()
    network = core.read_model(source)
    if fixed:
        network.reshape({name: list(array.shape) for name, array in fixed.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    yield "OpenVINO", lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()


def measure(name: str, model: onnx.ModelProto, threads: int, rounds: int) -> dict[str, float]:
    inputs, start = make_inputs(model), time.perf_counter()
    ours = partial(rx.compile(model, threads=threads, specialize=True, cache=False), **inputs)
    result = ours()
    compile_seconds = time.perf_counter() - start
    others = {name: partial(run, inputs) for name, run in peers(model, threads, inputs)}
    expected = others["ONNX Runtime"]()[0]
    result = result[0] if isinstance(result, tuple) else result
    error = np.abs(result - expected).max() / np.abs(expected).max()
    pause = 0.1 if threads > 1 else 0
    times = time_in_turns({"xdsl-relax": ours, **others}, rounds, pause, warm_up=3, calls=5)
    columns = " | ".join(f"{seconds * 1e3:.2f}" for seconds in times.values())
    figures = f"{ratio(times):.2f} | {compile_seconds:.1f} | {error:.0e}"
    print(f"| {name} | {threads} | {columns} | {figures} |", flush=True)
    if not error <= 1e-4:
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e} of the largest output")
    return times


def ratio(times: Mapping[str, float]) -> float:
    ours, *others = times.values()
    return ours / min(others)


def draw(results: Mapping[tuple[str, int], Mapping[str, float]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "relax"})
    counts = sorted({threads for _, threads in results})
    figure, panels = pyplot.subplots(
        1, len(counts), figsize=(9, 3.6), sharey=True, squeeze=False, layout="constrained"
    )
    for panel, threads in zip(panels[0], counts):
        rows = {name: times for (name, count), times in results.items() if count == threads}
        for place, (runtime, colour) in enumerate(
            zip(next(iter(rows.values())), ("#1f6feb", "#8c959f", "#c9d1d9"))
        ):
            lengths = [t[runtime] / min(list(t.values())[1:]) for t in rows.values()]
            bars = panel.barh(
                np.arange(len(rows)) + (place - 1) * 0.28,
                lengths,
                0.26,
                color=colour,
                label=runtime,
            )
            panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        panel.set(yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5))
        panel.set(
            title=f"{threads} thread{'s' * (threads > 1)}", xlabel="time over the faster peer's"
        )
        panel.margins(x=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *panels[0][0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    print("| Network | Threads | Ours | ONNX Runtime | OpenVINO | Ratio | Compile, s | Error |")
    print("|---" * 8 + "|")
    results = {}
    for name in arguments.models:
        model = MODELS[name]() if name in MODELS else onnx.load(name)
        for threads in arguments.threads:
            results[name, threads] = measure(Path(name).stem, model, threads, arguments.rounds)
    ratios = [ratio(times) for times in results.values()]
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
