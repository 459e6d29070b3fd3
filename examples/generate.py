"""Chats with SmolLM2-135M: `python examples/generate.py "Why is the sky blue?"`.

The model is written with `ops`, and compiled once. That one function reads the prompt and then
makes each token, since the numbers of new and of past tokens are named sizes. It needs the
`generate` extra, and downloads 270 MB from Hugging Face on its first run.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import xdsl_relax as rx
from xdsl_relax import ops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def compile_decoder(config: Mapping, weights: Mapping[str, np.ndarray]) -> Callable:
    """From new tokens and each layer's past keys and values, to logits and the longer past."""
    depth = config["hidden_size"] // config["num_attention_heads"]
    speeds = config["rope_theta"] ** -(np.arange(0, depth, 2) / depth)

    def weight(name):
        return weights[f"model.{name}.weight"].astype("float32")

    def norm(x, name):
        return ops.nn.rms_norm(x, weight(name), [-1], config["rms_norm_eps"])

    def decoder(tokens, *past):
        new, seen = tokens.size(0), past[0].size(1)
        angles = ops.reshape(ops.arange(seen, seen + new, dtype="float32"), (1, new, 1, 1))
        angles *= speeds.astype("float32")
        cos, sin = ops.cos(angles), ops.sin(angles)

        def heads(x, name):
            y = x @ weight(name).T
            return ops.reshape(y, (1, new, y.size(1) // depth, depth))

        def rotated(x):
            a, b = ops.split(x, 2, axis=3)
            return ops.concat([a * cos - b * sin, b * cos + a * sin], axis=3)

        x, present = ops.take(weight("embed_tokens"), tokens, axis=0), []
        for number, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            layer = f"layers.{number}"
            y = norm(x, f"{layer}.input_layernorm")
            query, key, value = (heads(y, f"{layer}.self_attn.{each}_proj") for each in "qkv")
            present += ops.concat([keys, rotated(key)], 1), ops.concat([values, value], 1)
            y = ops.nn.attention(rotated(query), *present[-2:], causal_mask="BottomRight")
            x += ops.reshape(y, x.sizes) @ weight(f"{layer}.self_attn.o_proj").T
            y = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (y @ weight(f"{layer}.mlp.{each}_proj").T for each in ("gate", "up"))
            x += (ops.nn.silu(gate) * up) @ weight(f"{layer}.mlp.down_proj").T
        return norm(ops.take(x, -1, axis=0), "norm") @ weight("embed_tokens").T, *present

    tokens = rx.TensorSpec([rx.Dim("new", min=1)], "int64")
    cache = rx.TensorSpec([1, "past", config["num_key_value_heads"], depth])
    return rx.compile(rx.trace(decoder, tokens, *[cache] * 2 * config["num_hidden_layers"]))


def generate(decoder: Callable, config: Mapping, prompt: Sequence[int], most: int) -> Iterator[int]:
    """The likeliest token each time, up to the end of the answer."""
    depth = config["hidden_size"] // config["num_attention_heads"]
    empty = np.zeros((1, 0, config["num_key_value_heads"], depth), "float32")
    past, tokens = [empty] * 2 * config["num_hidden_layers"], prompt
    for _ in range(most):
        logits, *past = decoder(np.array(tokens), *past)
        if (tokens := [int(logits.argmax())]) == [config["eos_token_id"]]:
            return
        yield tokens[0]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=100, help="the longest answer")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    options = parser.parse_args()

    def file(name: str) -> str:
        local = Path(options.model, name)
        return str(local) if local.exists() else hf_hub_download(options.model, name)

    config = json.loads(Path(file("config.json")).read_bytes())
    tokenizer, weights = (
        Tokenizer.from_file(file("tokenizer.json")),
        load_file(file("model.safetensors")),
    )
    start = time.perf_counter()
    decoder = compile_decoder(config, weights)
    print(f"compiled in {time.perf_counter() - start:.1f} s", file=sys.stderr)
    chat = f"<|im_start|>user\n{options.question}<|im_end|>\n<|im_start|>assistant\n"
    start, answer, shown = time.perf_counter(), [], 0
    for token in generate(decoder, config, tokenizer.encode(chat).ids, options.tokens):
        answer.append(token)
        # A token may end inside a character, which is then held back.
        text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(f"\n{len(answer)} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
