"""Public models from Hugging Face, in the forms that exporters and quantizers give them.

Each is made when it is first asked for, and then kept.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

FOLDER = Path.home() / ".cache/xdsl-relax-benchmarks"
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MINILM = "Xenova/all-MiniLM-L6-v2"
_PUBLISHED = {
    "minilm": (_MINILM, "onnx/model.onnx"),
    "minilm_int8": (_MINILM, "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def path_of(name: str) -> str:
    if name in _PUBLISHED:
        return hf_hub_download(*_PUBLISHED[name])
    if not (FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as unfinished:
            (made := Path(unfinished, name)).mkdir()
            _MADE[name](str(made / "model.onnx"))
            made.rename(FOLDER / name)
    return str(FOLDER / name / "model.onnx")


def _vision(repository: str, kind: str, shape: Sequence[int], path: str) -> None:
    """The first output, for an open batch. Of an encoder and a decoder, only the encoder."""
    import torch
    import transformers

    class First(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            whole = getattr(transformers, kind).from_pretrained(repository)
            self.network = whole.get_encoder() if whole.config.is_encoder_decoder else whole

        def forward(self, x):
            return self.network(x)[0]

    _export(First(), (torch.zeros(2, *shape),), ({0: torch.export.Dim.DYNAMIC},), path)


def _smollm2(path: str) -> None:
    """One step of the decoder, with its keys and values as inputs and outputs."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.decoder = AutoModelForCausalLM.from_pretrained(_SMOLLM2, dtype=torch.float32)

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache()
            for number, pair in enumerate(zip(past[::2], past[1::2])):
                cache.update(*pair, number)
            logits = self.decoder(input_ids, attention_mask, position_ids, cache).logits
            return [logits, *(e for layer in cache.layers for e in (layer.keys, layer.values))]

    step, free = Step(), torch.export.Dim.DYNAMIC
    config = step.decoder.config
    shape = 1, config.num_key_value_heads, 4, config.head_dim
    past = [torch.zeros(shape) for _ in range(2 * config.num_hidden_layers)]
    example = *map(torch.tensor, ([[1, 2]], [[1] * 6], [[4, 5]])), past
    _export(step, example, (*[{1: free}] * 3, [{2: free}] * len(past)), path)


def _export(module, example: tuple, sizes: tuple, path: str) -> None:
    import torch

    torch.onnx.export(
        module.eval(), example, path, dynamic_shapes=sizes, external_data=False, verbose=False
    )


def _smollm2_int4(path: str) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        options = f"--model_name {_SMOLLM2} --precision int4 --execution_provider cpu".split()
        options += ["--output", str(Path(path).parent), "--cache_dir", downloads]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.check_call([*builder, *options, "--extra_options", "hf_token=false"])


def _minilm_int4(path: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    settings = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
    (tool := MatMulNBitsQuantizer(onnx.load(path_of("minilm")), **settings)).process()
    tool.model.save_model_to_file(path)


def _minilm_float16(path: str) -> None:
    from onnxruntime.transformers import float16

    wide = onnx.load(path_of("minilm"))
    onnx.save(float16.convert_float_to_float16(wide, keep_io_types=True), path)


def _minilm_optimized(path: str) -> None:
    from onnxruntime.transformers import optimizer

    fused = optimizer.optimize_model(path_of("minilm"), num_heads=12, hidden_size=384)
    fused.save_model_to_file(path)


def _resnet50_qdq(path: str) -> None:
    """Calibrated on noise, like that which it is measured on. Weights have 7 bits."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    images = iter(np.random.default_rng(1).standard_normal((4, 1, 3, 224, 224), np.float32))

    class Noise(CalibrationDataReader):
        def get_next(self):
            return next(({"x": each} for each in images), None)

    settings = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(path_of("resnet50"), path, Noise(), **settings)


_MADE: dict[str, Callable[[str], None]] = {
    "resnet50": partial(
        _vision, "microsoft/resnet-50", "AutoModelForImageClassification", (3, 224, 224)
    ),
    "dinov2": partial(_vision, "facebook/dinov2-small", "AutoModel", (3, 224, 224)),
    "whisper_encoder": partial(_vision, "openai/whisper-tiny", "AutoModel", (80, 3000)),
    "smollm2": _smollm2,
    "smollm2_int4": _smollm2_int4,
    "minilm_int4": _minilm_int4,
    "minilm_float16": _minilm_float16,
    "minilm_optimized": _minilm_optimized,
    "resnet50_qdq": _resnet50_qdq,
}
