"""Writes a group as one C function, with an instruction for each of its matches, and loads that."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from xdsl.dialects import func

from xdsl_relax import dialects as relax
from xdsl_relax.dpl import is_const

CONSTANT = is_const()


def generate(module):
    """Gives the function on arrays that runs `@main`."""
    program = Program(module)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "group.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC", f"-I{Path(__file__).parent}"]
        subprocess.run(
            ["cc", *flags, "-xc", "-", "-o", library], input=program.text(), text=True, check=True
        )
        run = ctypes.CDLL(library).run

    def call(*inputs):
        (batch,) = {len(each) for each in inputs}  # The device cannot broadcast.
        buffers = dict(zip(program.main.args, inputs)) | program.weights
        for value in program.slots.keys() - buffers.keys():
            buffers[value] = np.empty((batch, *value.type.get_shape()[1:]), "float32")
        pointers = [buffers[value].ctypes.data for value in program.slots]
        run(ctypes.c_ssize_t(batch), (ctypes.c_void_p * len(pointers))(*pointers))
        return [buffers[value] for value in program.main.get_return_op().operands]

    return call


class Program:
    def __init__(self, module):
        functions = {each.sym_name.data: each for each in module.ops}
        self.main = functions["main"]
        self.slots = {}
        """The position of each value's buffer among the C function's pointers."""
        self.weights = {}
        calls = [op for op in self.main.body.ops if isinstance(op, func.CallOp)]
        self.lines = [self.instruction(op, functions[op.callee.string_value()]) for op in calls]

    def text(self):
        head = ['#include "device.h"', "void run(ptrdiff_t batch, void **buffers) {"]
        return "\n".join([*head, *(f"  {line};" for line in self.lines), "}", ""])

    def buffer(self, value):
        return f"buffers[{self.slots.setdefault(value, len(self.slots))}]"

    def weight(self, value, shape):
        array = CONSTANT.match(value).array(CONSTANT)
        self.weights[value] = np.ascontiguousarray(np.broadcast_to(array, shape))
        return self.buffer(value)

    def image(self, value):
        return f"{self.buffer(value)}, {struct('image', value.type.get_shape()[1:4])}"

    def instruction(self, call, composite):
        """A composite's first op takes the image, and the others are its epilogue."""
        given = dict(zip(composite.args, call.operands))
        first, *epilogue, _ = (op for op in composite.body.ops if op.name != "relax.constant")
        is_pool = composite.attributes["relax.composite"].data == "npu.pool"
        size = first.pool_size.get_values() if is_pool else first.operands[1].type.get_shape()[2:4]
        window = struct(
            "window", [*size, *first.strides.get_values(), *first.padding.get_values()[:2]]
        )
        images = f"{self.image(given[first.operands[0]])}, {self.image(call.results[0])}"
        if is_pool:
            return f"pool(batch, {images}, {window})"
        kernel = self.weight(first.operands[1], first.operands[1].type.get_shape())
        bias = residual = "NULL"
        for value in (value for op in epilogue for value in op.operands):
            if value in given:
                residual = self.buffer(given[value])
            elif CONSTANT.match(value):
                bias = self.weight(value, (1, first.results[0].type.get_shape()[1], 1, 1, 16))
        relu = any(isinstance(op, relax.ReluOp) for op in epilogue)
        return f"conv(batch, {images}, {window}, {kernel}, {bias}, {residual}, {relu:d})"


def struct(name, fields):
    return f"({name}){{{', '.join(map(str, fields))}}}"
