"""The kind of program that is an xDSL module, however it was given."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import StringIO
from itertools import zip_longest
from types import MappingProxyType
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DictionaryAttr,
    FloatAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    TensorType,
)
from xdsl.ir import Attribute, Data
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from ...dialects.core.constant import ConstantOp
from ...dialects.core.dense import Dense
from ...dialects.core.types import GivenShape, TensorSpec, dtype_name
from ...dialects.errors import Error, brief, located
from ...dialects.rules import registry
from ...dialects.rules.size_origins import Dims, get_dims
from ...dialects.xdsl_compat.exact_dense import keep_constants_exact
from ...dialects.xdsl_compat.resources import inline_resources
from ...frontend import stablehlo, tosa
from ...frontend.common.function import DEFAULT_SHAPE, NAME
from ...frontend.mlir.reader import SourceParser, new_context, parse_module, verify
from ...frontend.mlir.reader import parse as run_parser
from ...lowering.upstream.buffers import is_lowered
from ...lowering.upstream.legalize import LegalizePass
from ...lowering.upstream.outside_calls import raise_outside_calls
from ...lowering.upstream.plan_memory import allocate_planned_arguments
from ...lowering.upstream.stateful_ops import raise_stateful_ops
from ...passes.scalars import box_scalars, boxed_type, is_scalar
from ...passes.specialize import specialize
from ..signature import Input, Output
from ..spill_file import SpillFile, digest
from .contents import Contents, Program
from .kinds import Kind

_ONNX_NAME = "onnx.name"
_FEW_BYTES = 4096


def parse(kind: Kind, contents: Contents) -> Program:
    data, name = contents.data.read(), contents.name or "<mlir>"
    module = kind.to_module(data) if kind.importer else parse_module(data, name)
    return ModuleProgram(module, contents.entry)


class ModuleProgram:
    data_files: Mapping[str, str] = MappingProxyType({})

    def __init__(self, module: ModuleOp, entry: str | None = None) -> None:
        inline_resources(module)
        keep_constants_exact(module)
        verify(module)
        stablehlo.convert_module(module)
        tosa.convert_module(module)
        raise_stateful_ops(module)
        self.module = module
        function = entry_function(module, entry)
        allocate_planned_arguments(function)
        self.entry = function.sym_name.data
        results = function.function_type.outputs
        with located(function):
            self.inputs = [
                Input(
                    n,
                    _name(function.arg_attrs, n) or each.name_hint,
                    *_describe(each.type, dims),
                    is_scalar(each.type),
                    default_shape=_default_shape(function, n),
                )
                for n, (each, dims) in enumerate(zip(function.args, get_dims(function)))
            ]
            self.outputs = [
                Output(n, _name(function.res_attrs, n) or f"result{n}", *_describe(type))
                for n, type in enumerate(results)
            ]
        if not is_lowered(function):
            raise_outside_calls(module)
            box_scalars(function)

    def close(self) -> None:
        for op in self.module.walk():
            op.properties.clear()

    def __getstate__(self) -> dict[str, Any]:
        """As text, because pickle would recurse along the ops."""
        module, stream = self.module, StringIO()
        # The other process may lack the user's legalizers, so what they give is sent instead.
        # That fails for a few ops with open sizes, which must then be registered there too.
        with suppress(Error):
            LegalizePass(_built_in_ops()).apply(Context(), legalized := module.clone())
            module = legalized
        Printer(stream, print_generic_format=True, print_debuginfo=True).print_op(module)
        return vars(self) | {"module": stream.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parser = SourceParser(new_context(), state["module"], "<pickled>")
        vars(self).update(state, module=run_parser(parser))

    def specialize(self, shapes: Sequence[GivenShape]) -> func.FuncOp:
        function = entry_function(self.module, self.entry)
        if is_lowered(function):
            return entry_function(self.module.clone(), self.entry)
        return specialize(function, [TensorSpec(n, i.dtype) for n, i in zip(shapes, self.inputs)])


class _DigestPrinter(Printer):
    """Prints numbers by their bits, and many of them as a digest."""

    is_complete = True
    """Whether no attribute holds a Python object that its text might not describe."""

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, DenseIntOrFPElementsAttr | DenseArrayBase):
            dense = cast(Dense, attribute)
            self.print_string(f"{dense.name}<{digest([dense.data.data])}>")
            attribute = dense.parameters[0]
        elif isinstance(attribute, FloatAttr):
            self.print_string(struct.pack("d", attribute.value.data).hex())
        elif isinstance(attribute, Data):
            self.is_complete &= cast(object, attribute).__module__.startswith("xdsl.")
        super().print_attribute(cast(Attribute, attribute))


def adopt(kind: Kind, given: Any, entry: str | None) -> Contents:
    """The large constants become the data, which can wait on disk. The rest stays a module."""
    module: ModuleOp = kind.to_module(given) if kind.importer else given.clone()
    inline_resources(module)
    large = [
        (position, op, key, cast(Dense, each))
        for position, op in enumerate(module.walk())
        for key, each in op.properties.items()
        if isinstance(each, DenseIntOrFPElementsAttr) and len(each.data.data) > _FEW_BYTES
    ]
    places = [(position, key, dense.type) for position, _, key, dense in large]
    data = SpillFile(*(dense.data.data for *_, dense in large))
    for _, op, key, _ in large:
        del op.properties[key]

    def put_together(contents: Contents) -> Program:
        ops = list((whole := module.clone()).walk())
        for (position, key, type), part in zip(places, contents.data.parts()):
            ops[position].properties[key] = DenseIntOrFPElementsAttr(type, BytesAttr(part))
        return ModuleProgram(whole, entry)

    def describe() -> str | None:
        printer = _DigestPrinter(
            text := StringIO(), print_generic_format=True, print_debuginfo=True
        )
        printer.print_op(module)
        for position, key, type in places:
            printer.print_string(f"\n{position} {key!r} ")
            printer.print_attribute(type)
        return digest([ascii(text.getvalue()).encode()]) if printer.is_complete else None

    return Contents(put_together, data, describe, entry)


def _built_in_ops() -> tuple[str, ...]:
    """The names of the ops whose meaning no user has given or changed."""
    levels = {each.name: each.level_of(registry.LEGALIZER) for each in registry.entries()}
    own = (name for name, level in levels.items() if level == registry.BUILT_IN_LEVEL)
    return ConstantOp.name, *(name for name in own if name.startswith("relax."))


def entry_function(module: ModuleOp, name: str | None = None) -> func.FuncOp:
    """The function of that name. With none, `@main`, or else the only public function."""
    defined = [op for op in module.ops if isinstance(op, func.FuncOp) and op.body.blocks]
    if name is not None:
        if (named := next((op for op in defined if op.sym_name.data == name), None)) is None:
            names = brief(", ".join(f"@{op.sym_name.data}" for op in defined) or "none")
            raise Error(f"the module defines no function named {name!r}, but has {names}")
        return named
    public = [op for op in defined if not op.sym_visibility or op.sym_visibility.data == "public"]
    candidates = [op for op in defined if op.sym_name.data == "main"] or public
    if len(candidates) != 1:
        names = ", ".join(f"@{op.sym_name.data}" for op in public) or "none"
        raise Error(f"a program needs a @main or a single public function, but has {names}")
    return candidates[0]


def _name(attributes: ArrayAttr[DictionaryAttr] | None, position: int) -> str | None:
    """What an imported model called an argument or a result."""
    held = attributes.data[position : position + 1] if attributes else ()
    name = held[0].data.get(NAME, held[0].data.get(_ONNX_NAME)) if held else None
    if isinstance(name, BytesAttr):  # which is how xDSL parses a string that is not ASCII
        return name.data.decode(errors="replace")
    return name.data if isinstance(name, StringAttr) else None


def _default_shape(function: func.FuncOp, position: int) -> tuple[int, ...] | None:
    shape = function.arg_attrs and function.arg_attrs.data[position].data.get(DEFAULT_SHAPE)
    return cast(Any, shape.get_values()) if isinstance(shape, DenseArrayBase) else None


def _describe(type: Attribute, dims: Dims = ()) -> tuple[str, GivenShape]:
    if not isa(type := boxed_type(type), TensorType | MemRefType):
        raise Error(
            f"a function that is run takes and gives ranked tensors and scalars, not {type}"
        )
    shape = tuple(
        dim if n == DYNAMIC_INDEX else n for n, dim in zip_longest(type.get_shape(), dims)
    )
    return dtype_name(type.element_type), shape
