"""Compiles an ONNX image model for the accelerator, and checks it against ONNX Runtime."""

import argparse

import numpy as np
import onnxruntime
from xdsl.context import Context

import xdsl_relax as rx

from .backend import CompilePass

parser = argparse.ArgumentParser("python -m npu_compiler", description=__doc__)
parser.add_argument("model", help="an .onnx file with one float32 input")
path = parser.parse_args().model

module = rx.from_onnx(path)
CompilePass(explain=True).apply(Context(), module)
for op in module.body.block.first_op.body.ops:
    if op.name in ("relax.layout_transform", "relax.layout_restore", "relax.permute_dims"):
        print(f"{op.name}: {op.operands[0].type} to {op.results[0].type}")

session = onnxruntime.InferenceSession(path)
(declared,) = session.get_inputs()
shape = [size if isinstance(size, int) else 2 for size in declared.shape]
x = np.random.default_rng(0).standard_normal(shape, "float32")
(expected,) = session.run(None, {declared.name: x})
error = abs(rx.compile(module)(x) - expected).max() / abs(expected).max()
print(f"differs from ONNX Runtime by {error:.1e} of its largest result")
raise SystemExit(not error < 1e-4)
