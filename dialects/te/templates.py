"""Lets a compiler do its work once for each distinct stage, however often a model repeats it.

A *template* is a stage that stands for all those that differ from it only in which tensors they
read. An `Instance` is a template applied to other tensors, and has no expressions until it is
asked for them. A function marked `per_template` runs for the first stage of each template, and its
result is carried over to the others.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from operator import is_
from typing import Any, TypeVar, cast

from ..core.affine import once
from ..core.types import TensorSpec
from .expr import (
    Call,
    Compute,
    Expr,
    FoldResult,
    Load,
    Stage,
    Tensor,
    Update,
    Var,
    call,
    fold_results,
    load,
    walk,
)
from .tensor import schedule

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Instance(Tensor):
    """The stage of `template`, with `inputs` in place of the tensors that it reads."""

    def __init__(self, template: Tensor, inputs: Sequence[Tensor], name: str) -> None:
        self.template, self.inputs = template, inputs
        self.shape, self.dtype, self.name = template.shape, template.dtype, name
        self.sources, self.is_in_bounds, self.has_stage = (), False, True
        self.reads, self.key = list(dict.fromkeys(inputs)), template.key

    @once
    def spec(self) -> TensorSpec:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.template.spec

    @once
    def stage(self) -> Stage:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Its variables are new, since fusion may nest two instances of one template."""
        stage, tensors = self.template.stage, dict(zip(self.template.reads, self.inputs))
        copy = _Instantiator(tensors)
        if isinstance(stage, Compute):
            return Compute(tuple(map(copy, stage.axes)), copy(stage.body))
        assert stage is not None
        current = tensors[stage.current] = Tensor(self.shape, self.dtype, self.name)
        axes, indices = tuple(map(copy, stage.axes)), tuple(map(copy, stage.indices))
        return Update(tensors[stage.initial], current, axes, indices, copy(stage.value))


@dataclass
class _Instantiator:
    """Copies expressions, with new variables and with other tensors."""

    tensors: Mapping[Tensor, Tensor]
    copies: dict[Expr, Any] = field(default_factory=dict[Expr, Any])

    def __call__(self, node: Expr) -> Any:
        if node not in self.copies:
            self.copies[node] = self._copy(node)
        return self.copies[node]

    def _copy(self, node: Expr) -> Expr:
        if isinstance(node, Call):
            return call(node.primitive, *map(self, node.operands), dtype=node.dtype)
        if isinstance(node, Load):
            return load(self.tensors[node.tensor], list(map(self, node.operands)))
        if isinstance(node, FoldResult):
            parts = node.fold.axes, node.fold.accumulators, node.fold.inits, node.fold.steps
            return fold_results(*(list(map(self, each)) for each in parts))[node.index]
        if isinstance(node, Var):
            return Var(node.name, node.extent if node.is_loop else None, node.dtype)
        return node


@dataclass
class _SharedWork:
    templates: dict[Hashable, Tensor] = field(default_factory=dict[Hashable, Tensor])
    """By structure."""
    found: dict[Tensor, Tensor] = field(default_factory=dict[Tensor, Tensor])
    """The template of each stage that is no `Instance`."""
    results: dict[Hashable, tuple[Any, list[Tensor]]] = field(default_factory=dict[Hashable, Any])
    """What a function gave, and the tensors that it was given."""


_TABLE: ContextVar[_SharedWork | None] = ContextVar("templates", default=None)


@contextmanager
def sharing_work() -> Generator[None]:
    """Outside this context, a function that is marked `per_template` runs at every call."""
    token = _TABLE.set(_SharedWork())
    try:
        yield
    finally:
        _TABLE.reset(token)


def template_of(tensor: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
    """Returns a stage's template, and the tensors that the stage applies it to."""
    if isinstance(tensor, Instance):
        return tensor.template, tensor.inputs
    if (table := _TABLE.get()) is None:
        return tensor, tensor.reads
    if tensor not in table.found:
        table.found[tensor] = table.templates.setdefault(_structure(tensor), tensor)
    return table.found[tensor], tensor.reads


def _structure(tensor: Tensor) -> Hashable:
    stage = cast(Stage, tensor.stage)
    slots, numbers = {each: n for n, each in enumerate(tensor.reads)}, dict[Expr, int]()
    key: list[Hashable] = [type(stage), tensor.key, len(stage.axes), *(e.key for e in slots)]

    def number(node: Expr) -> int:
        if node not in numbers:
            numbers[node] = len(numbers)
            if isinstance(node, Var):
                extent = node.extent if node.is_loop else None
                key.append((node.dtype, (id(extent),) if isinstance(extent, Expr) else extent))
            elif not node.operands and not isinstance(node, Load):
                key.append(id(node))  # Equal constants and sizes are one object.
        return numbers[node]

    key += [number(each) for each in stage.axes]
    for node in walk(stage.expressions):
        if isinstance(node, FoldResult):
            what = node.index, *map(number, (*node.fold.axes, *node.fold.accumulators))
        else:
            what = (
                slots.get(node.tensor) if isinstance(node, Load) else getattr(node, "primitive", "")
            )
        key.append((what, node.dtype, *map(number, node.operands), number(node)))
    return *key, *map(number, stage.expressions)


def relinked(tensor: Tensor, replaced: Mapping[Tensor, Tensor]) -> Tensor:
    """The same stage, reading the values of `replaced` in place of its keys."""
    if all(map(is_, map(replaced.get, tensor.reads, tensor.reads), tensor.reads)):
        return tensor
    template, inputs = template_of(tensor)
    renewed = Instance(template, [replaced.get(each, each) for each in inputs], tensor.name)
    renewed.sources = tensor.sources
    return renewed


def shared(function: Callable[..., _Result], *args: Any) -> tuple[_Result, dict[Tensor, Tensor]]:
    """What `function` gave for the first such arguments, and how those map to these.

    The map covers the tensors among the arguments, and the tensors that they read. `function` may
    look at nothing else of a program. Its other arguments must be hashable.
    """
    numbers: dict[Tensor, int] = {}
    key: list[Hashable] = [function]
    for each in args:
        if not isinstance(each, Tensor):
            key.append(each)
            continue
        template, inputs = template_of(each) if each.has_stage else (each.key, ())
        key += template, each.name, *[numbers.setdefault(t, len(numbers)) for t in (each, *inputs)]
    results = (_TABLE.get() or _SharedWork()).results
    if (found := results.get(whole := tuple(key))) is None:
        found = results[whole] = function(*args), list(numbers)
    return found[0], dict(zip(found[1], numbers))


def per_template(function: _Function) -> _Function:
    """Marks a function that `shared` may call. It gives plain data, stages, or lists of those."""

    @wraps(function)
    def once(*args: Any) -> Any:
        if _TABLE.get() is None:
            return function(*args)
        result, moved = shared(function, *args)
        return result if all(map(is_, moved, moved.values())) else _carried(result, moved, args)

    return cast(_Function, once)


def _carried(part: Any, moved: dict[Tensor, Tensor], args: Sequence[Any]) -> Any:
    """A part of a shared result, as it would be for `args`."""
    if isinstance(part, list | tuple):
        return [_carried(each, moved, args) for each in cast(Sequence[Any], part)]
    if not isinstance(part, Tensor) or (part not in moved and not part.has_stage):
        return part
    if part not in moved:
        template, inputs = template_of(part)
        moved[part] = made = Instance(template, _carried(inputs, moved, args), part.name)
        sources = (op for each in args if isinstance(each, Tensor) for op in each.sources)
        made.sources = tuple(dict.fromkeys(sources))
    return moved[part]


def rewrite_each(
    outputs: Sequence[Tensor], keep: set[Tensor], rewrite: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """Replaces each stage, producers first. What replaces a stage in `keep` joins it."""
    replaced: dict[Tensor, Tensor] = {}
    for tensor in (each for each in schedule(outputs) if each.has_stage):
        replaced[tensor] = rewrite(relinked(tensor, replaced))
        if tensor in keep:
            keep.add(replaced[tensor])
    return [replaced.get(output, output) for output in outputs]
