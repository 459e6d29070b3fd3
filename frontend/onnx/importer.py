"""`from_onnx`: an ONNX model as a module of relax ops."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import cast

from onnx import ModelProto, ValueInfoProto
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.ir import Block, Region, SSAValue

from ...dialects.core.errors import Error
from ...dialects.core.types import Array, TensorSpec, as_shape
from ...dialects.rules.builder import Value, as_value, building
from .graph import Importer, NameScope, Skipped, read_opsets
from .model import Source, graph_inputs, load_model, read_type, text

Shapes = Mapping[str, Sequence[int | None]]

NAME = "onnx.name"
"""The attribute that holds the name of an argument or a result."""


def from_onnx(model: Source, shapes: Shapes | None = None) -> ModuleOp:
    """A module whose `@main` does what a model, or the file at a path, does.

    `shapes` maps input names to shapes. Sizes that stay open become `?`.
    """
    if not isinstance(cast(object, shapes), Mapping | None):
        raise Error(f"`shapes` must map input names to shapes, but is {shapes!r:.80}")
    return import_model(load_model(model), shapes or {}, {})


def check_ops(model: ModelProto) -> None:
    """Refuses a model that has ops which no choice of input shapes would let us import."""
    importer = Importer(model, Block())
    importer.check_nodes(NameScope(read_opsets(model.opset_import)), model.graph.node)
    if importer.problems:
        raise importer.problems.as_error()


def import_model(model: ModelProto, shapes: Shapes, bound: Mapping[str, Array]) -> ModuleOp:
    """Like `from_onnx`, with the inputs in `bound` as constants in place of arguments."""
    inputs = graph_inputs(model)
    names = [text(info.name) for info in inputs]
    if unknown := [name for name in shapes if name not in names]:
        raise Error(f"`shapes` names {unknown[0]!r:.80}, but the inputs are {names!r:.400}")
    block, scope = Block(), NameScope(read_opsets(model.opset_import))
    importer, arguments, results = Importer(model, block), list[str](), list[SSAValue]()
    with building(block):
        for name, info in zip(names, inputs):
            try:
                type = input_spec(info, shapes.get(name)).to_type()
            except Error as error:
                importer.problems.add(f"input {name!r:.120}", str(error))
                scope.values[info.name] = Skipped
                continue
            if name in bound:
                scope.values[info.name] = as_value(bound[name])
            else:
                scope.values[info.name] = Value(block.insert_arg(type, len(arguments)))
                arguments.append(name)
        importer.run_graph(scope, model.graph)
        for info in model.graph.output:
            try:
                with suppress(Skipped):
                    results.append(_result(scope, info))
            except Error as error:
                importer.problems.add(f"output {text(info.name)!r:.120}", str(error))
        if importer.problems:
            refusal = importer.problems.as_error()
            refusal.needed_inputs = frozenset(arguments[a.index] for a in importer.needed_inputs)
            raise refusal
        importer.evaluator.finish(results)
    main = func.FuncOp(
        "main",
        (block.arg_types, [result.type for result in results]),
        Region(block),
        arg_attrs=_name_attributes(arguments) if arguments else None,
        res_attrs=_name_attributes(text(info.name) for info in model.graph.output),
    )
    return ModuleOp([main])


def input_spec(info: ValueInfoProto, given: Sequence[int | None] | None) -> TensorSpec:
    """The type of an input, whose declared shape `given` may narrow."""
    declared, dtype = read_type(info)
    if given is None:
        if declared is None:
            raise Error("has no declared rank: give its shape in `shapes`")
        return TensorSpec(declared, dtype)
    spec = TensorSpec(as_shape(given), dtype)
    if declared is None:
        return spec
    if not spec.agrees_with(expected := TensorSpec(declared, dtype)):
        raise Error(f"must be {expected}, but is {spec}")
    return TensorSpec([a if a is not None else b for a, b in zip(spec.shape, declared)], dtype)


def _result(scope: NameScope, info: ValueInfoProto) -> SSAValue:
    if not isinstance(item := scope[info.name], Value):
        raise Error(f"must be a tensor, but is {'empty' if item is None else 'a sequence'}")
    if info.type.tensor_type.elem_type and (declared := read_type(info)[1]) != item.dtype:
        raise Error(f"is declared as {declared}, but is computed as {item.dtype}")
    return item.ssa


def _name_attributes(names: Iterable[str]) -> ArrayAttr[DictionaryAttr]:
    return ArrayAttr(DictionaryAttr({NAME: StringAttr(name)}) for name in names)
