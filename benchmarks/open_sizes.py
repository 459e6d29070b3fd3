"""Models whose sizes change from call to call, each compiled once, against the other runtimes.

python benchmarks/open_sizes.py [sentences] [generation] [speech] [--smollm2 model.onnx]
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import onnx
import psutil
from huggingface_hub import hf_hub_download
from models import Inputs, peers, ratio
from timing import time_in_turns

import xdsl_relax as rx

Runner = Callable[[Inputs], Sequence[np.ndarray]]
PROMPT, GENERATED = 64, 48
EXPORTED = Path.home() / ".cache/xdsl-relax-benchmarks/smollm2.onnx"


def runners(name: str, path: str, threads: int, openvino: bool = True) -> dict[str, Runner]:
    start = time.perf_counter()
    function = rx.compile(path, threads=threads, cache=False)
    print(f"| {name}, seconds to compile | {time.perf_counter() - start:.1f} | | | | |")

    def ours(inputs: Inputs) -> Sequence[np.ndarray]:
        return results if isinstance(results := function(**inputs), tuple) else [results]

    return {"xdsl-relax": ours, **dict(islice(peers(path, threads), 1 + openvino))}


def serve(run: Runner, requests: Sequence[Inputs]) -> None:
    for each in requests:
        run(each)


def compare(
    what: str,
    runs: Mapping[str, Runner],
    batches: Sequence[Sequence[Inputs]],
    warm_up: bool = False,
) -> None:
    """The mean time of a request. The runtimes take turns batch by batch, and serve each once."""
    totals = dict.fromkeys(runs, 0.0)
    for batch in batches:
        turn = {name: partial(serve, run, batch) for name, run in runs.items()}
        for name, seconds in time_in_turns(turn, 1, 0.1, int(warm_up), calls=1).items():
            totals[name] += seconds / sum(map(len, batches))
    ours, reference, *_ = runs.values()
    pairs = (pair for batch in batches for pair in zip(ours(batch[0]), reference(batch[0])))
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)
    columns = [f"{seconds * 1e3:.1f}" for seconds in totals.values()] + [""] * (3 - len(totals))
    print(f"| {what} | {' | '.join(columns)} | {ratio(totals):.2f} | {error:.0e} |", flush=True)


def sentences(arguments: argparse.Namespace) -> None:
    path, random = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        np.random.default_rng(0),
    )

    def request(batch: int, tokens: int) -> Inputs:
        ids = random.integers(1000, 20000, (batch, tokens))
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    runs = runners("MiniLM", path, arguments.threads)
    for run in runs.values():
        run(request(8, 256))
    shapes = zip(random.integers(1, 9, 40), random.choice(range(3, 257), 40, replace=False))
    requests = [request(*shape) for shape in shapes]
    before = psutil.Process().memory_info().rss
    serve(runs["xdsl-relax"], requests)
    grown = psutil.Process().memory_info().rss - before
    print(f"| MiniLM, MB that 40 new shapes add | {grown / 1e6:.0f} | | | | |")
    compare("MiniLM, 40 new shapes", runs, [requests[n : n + 2] for n in range(0, 40, 2)])
    fixed = rx.compile(path, threads=arguments.threads, specialize=True, cache=False)
    inputs = request(1, 128)
    both = {"open": partial(runs["xdsl-relax"], inputs), "fixed": partial(fixed, **inputs)}
    times = time_in_turns(both, rounds=40, warm_up=1)
    print(f"| MiniLM at 1 x 128, over `specialize=True` | | | | {ratio(times):.2f} | |")


def export_smollm2(path: Path) -> None:
    """One step of the decoder, with its keys and values as inputs and outputs."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            name = "HuggingFaceTB/SmolLM2-135M-Instruct"
            self.decoder = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

        def forward(self, tokens, mask, positions, past):
            cache = DynamicCache()
            for number, pair in enumerate(zip(past[::2], past[1::2])):
                cache.update(*pair, number)
            logits = self.decoder(tokens, mask, positions, cache).logits
            return [logits] + [
                each for layer in cache.layers for each in (layer.keys, layer.values)
            ]

    step, free = Step().eval(), torch.export.Dim.DYNAMIC
    config = step.decoder.config
    shape = 1, config.num_key_value_heads, 4, config.head_dim
    past = [torch.zeros(shape) for _ in range(2 * config.num_hidden_layers)]
    example = (
        torch.tensor([[1, 2]]),
        torch.ones(1, 6, dtype=torch.long),
        torch.tensor([[4, 5]]),
        past,
    )
    sizes = *[{1: free}] * 3, [{2: free}] * len(past)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    torch.onnx.export(
        step, example, unfinished, dynamic_shapes=sizes, external_data=False, verbose=False
    )
    unfinished.rename(path)


def generation(arguments: argparse.Namespace) -> None:
    if not arguments.smollm2.exists():
        export_smollm2(arguments.smollm2)
    runs = runners("SmolLM2", str(arguments.smollm2), arguments.threads)
    declared = onnx.load(arguments.smollm2).graph.input
    names, heads = [each.name for each in declared], declared[-1].type.tensor_type.shape.dim[1]
    past = [np.zeros((1, heads.dim_value, 0, 64), "float32")] * (len(names) - 3)
    tokens, steps = np.random.default_rng(0).integers(100, 20000, (1, PROMPT + GENERATED)), []
    for start, stop in pairwise([0, *range(PROMPT, PROMPT + GENERATED + 1)]):
        given = tokens[:, start:stop], np.ones((1, stop), "int64"), np.arange(start, stop)[None]
        steps.append(dict(zip(names, [*given, *past])))
        past = runs["ONNX Runtime"](steps[-1])[1:]
    compare(f"SmolLM2, a prompt of {PROMPT}", runs, [steps[:1]] * 8, warm_up=True)
    batches = [steps[n : n + 8] for n in range(1, len(steps), 8)]
    compare(f"SmolLM2, each of the next {GENERATED}", runs, batches)


def speech(arguments: argparse.Namespace) -> None:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    runs = runners(
        "Piper", hf_hub_download("rhasspy/piper-voices", voice), arguments.threads, openvino=False
    )

    def utterance(length: int) -> Inputs:
        """Without noise, so that the runtimes can be compared."""
        phonemes = np.random.default_rng(length).integers(1, 100, (1, length))
        scales = np.float32([0, 1, 0])
        return {"input": phonemes, "input_lengths": np.array([length]), "scales": scales}

    for run in runs.values():
        run(utterance(150))
    compare(
        "Piper, 20 new lengths",
        runs,
        [[utterance(n), utterance(n + 7)] for n in range(10, 150, 14)],
    )


def main() -> None:
    workloads = {each.__name__: each for each in (sentences, generation, speech)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--smollm2", type=Path, default=EXPORTED, help="exported if it is missing")
    arguments = parser.parse_args()
    print("| Workload | Ours | ONNX Runtime | OpenVINO | Ratio | Error |")
    print("|---" * 6 + "|")
    for name in arguments.workloads:
        workloads[name](arguments)


if __name__ == "__main__":
    main()
