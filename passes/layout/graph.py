"""The graph that the planner works on: a block's ops and tensors, without its layout changes.

A value that only rearranges another tensor becomes a *view* of it. The view's users then ask that
tensor for their layouts, and the transform is rebuilt only if the plan needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import FixedBitwidthType, ModuleOp, SymbolRefAttr, TensorType
from xdsl.dialects.tensor import DimOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import SymbolOpInterface

from ...dialects.core.constant import constant_value
from ...dialects.core.types import Shape, TensorSpec
from ...dialects.indexing.placement import Move, Placement
from ...dialects.ops.moves import is_plain_tensor, move_of
from ..fold_constants import is_foldable
from .choices import LayoutChoice
from .requests import Candidates

OPEN_SIZE = 32
"""The size assumed for a `?` when bytes are counted."""


def bytes_of(shape: Shape, value: SSAValue) -> int:
    """The size of a tensor of `shape` with the elements of `value`."""
    element: Any = cast(TensorType[Any], value.type).element_type
    width = element.size if isinstance(element, FixedBitwidthType) else 8
    return width * prod(OPEN_SIZE if size is None else size for size in shape)


@dataclass(eq=False)
class PlannedTensor:
    value: SSAValue
    """A value that has the tensor's element type."""
    producer: Port | None = None
    """`None` for a constant op, which can be folded into any layout at no cost."""
    is_constant: bool = False
    users: list[Port] = field(default_factory=list["Port"])


@dataclass(eq=False)
class PlannedOp:
    """A node of the graph, with its layout choices.

    A node without `options` has one fixed choice. The exception is an argument or a result of a
    signature that may change, which accepts any layout.
    """

    op: Operation | None = None
    options: Candidates | None = None
    signature: SSAValue | int | None = None
    """The function argument, or the number of the function result, that the node stands for."""
    choices: list[LayoutChoice] = field(default_factory=list[LayoutChoice])
    ports: list[Port] = field(default_factory=list["Port"])

    @property
    def is_fixed(self) -> bool:
        return self.options is None and self.signature is None

    @property
    def is_border(self) -> bool:
        """Whether the node pins one tensor's layout. A padded transform is fixed, but has two."""
        return self.is_fixed and len(self.ports) == 1


class TensorView(NamedTuple):
    tensor: PlannedTensor
    placement: Placement
    """The invertible map from the tensor to the value that views it."""


@dataclass(eq=False)
class Port:
    node: PlannedOp
    number: int
    tensor: PlannedTensor
    view: Placement

    def form(self, choice: LayoutChoice) -> Placement | None:
        """The layout that `choice` needs or produces, relative to the tensor behind the view."""
        return self.view.then(choice.placements[self.number])

    def key(self, choice: LayoutChoice) -> Hashable:
        form = self.form(choice)
        return form.key if form else (self.view, choice.placements[self.number])


class LayoutGraph:
    """The nodes of a block, in order."""

    def __init__(
        self, block: Block, options_of: Callable[[Operation], Candidates | None], convert_io: bool
    ) -> None:
        self.nodes: list[PlannedOp] = []
        self.tensors: list[PlannedTensor] = []
        self._views: dict[SSAValue, TensorView] = {}
        if convert_io:
            for argument in filter(is_plain_tensor, block.args):
                self._define(argument, self._plain_node(argument, signature=argument))
        for op in block.ops:
            if convert_io and isinstance(op, func.ReturnOp):
                for number, value in enumerate(op.operands):
                    if is_plain_tensor(value):
                        self._use(self._plain_node(value, signature=number), self._view(value))
            elif move := move_of(op):
                self._views[op.results[0]] = self._moved(self._view(op.operands[0]), move)
            elif isinstance(op, DimOp) and _only_sizes_restores(op):
                continue
            elif options := options_of(op):
                self._add_op(op, options)
            else:
                self._add_border(op)

    def _add_op(self, op: Operation, options: Candidates) -> None:
        written, count = options.rule.written.placements, len(op.operands)
        views = [
            self._moved(self._view(value), Move(placement, restores=True))
            for value, placement in zip(op.operands, written)
        ]
        node = PlannedOp(op, options, choices=list(dict.fromkeys(options.first)))
        self.nodes.append(node)
        for view in views:
            self._use(node, view)
        is_constant = all(view.tensor.is_constant for view in views) and is_foldable(op)
        results = [
            self._produce(node, value, placement.shape, is_constant)
            for value, placement in zip(op.results, written[count:])
        ]
        for value, result, placement in zip(op.results, results, written[count:]):
            self._views[value] = self._moved(result, Move(placement))

    def _add_border(self, op: Operation) -> None:
        """Adds an op that keeps the layouts of all its operands and results."""
        if op.results and constant_value(op.results[0]) is not None:
            if is_plain_tensor(value := op.results[0]):
                self._views[value] = TensorView(
                    PlannedTensor(value, is_constant=True), _identity(value)
                )
            return
        read = _plain(v for each in op.walk() for v in each.operands)
        views = [self._view(value) for value in read if not op.is_ancestor(value.owner)]
        for view in views:
            self._use(self._fixed_node(Placement.identity(view.placement.extents)), view)
        is_constant = len(views) == len(set(op.operands)) and is_foldable(op)
        is_constant = is_constant and all(view.tensor.is_constant for view in views)
        for value in _plain(op.results):
            self._define(value, self._plain_node(value), is_constant)

    def _moved(self, view: TensorView, move: Move) -> TensorView:
        placement = move.placement
        if placement.is_identity:
            return view
        step = placement.inverse if move.restores else placement
        if step and (seen := view.placement.then(step)) and seen.inverse:
            return TensorView(view.tensor, seen)
        # A move that pads has no inverse, so it cannot be a view. It becomes a fixed node that
        # requires a padded operand, or produces a padded result.
        plain = Placement.identity(placement.extents)
        node = self._fixed_node(*((plain, placement) if move.restores else (placement, plain)))
        self._use(node, view)
        return self._produce(node, view.tensor.value, move.result_shape, view.tensor.is_constant)

    def _view(self, value: SSAValue) -> TensorView:
        if value not in self._views:  # It comes from outside the block.
            self._define(value, self._plain_node(value), constant_value(value) is not None)
        return self._views[value]

    def _fixed_node(self, *placements: Placement) -> PlannedOp:
        self.nodes.append(PlannedOp(choices=[LayoutChoice(placements)]))
        return self.nodes[-1]

    def _plain_node(self, value: SSAValue, signature: SSAValue | int | None = None) -> PlannedOp:
        node = self._fixed_node(_identity(value))
        node.signature = signature
        return node

    def _define(self, value: SSAValue, node: PlannedOp, is_constant: bool = False) -> None:
        self._views[value] = self._produce(node, value, _identity(value).shape, is_constant)

    def _produce(
        self, node: PlannedOp, value: SSAValue, shape: Shape, is_constant: bool
    ) -> TensorView:
        tensor = PlannedTensor(value, is_constant=is_constant)
        tensor.producer = Port(node, len(node.ports), tensor, Placement.identity(shape))
        node.ports.append(tensor.producer)
        self.tensors.append(tensor)
        return TensorView(tensor, tensor.producer.view)

    def _use(self, node: PlannedOp, view: TensorView) -> None:
        node.ports.append(Port(node, len(node.ports), *view))
        view.tensor.users.append(node.ports[-1])


def splits_the_plan(op: Operation) -> bool:
    """Whether tensors cross `op` between blocks, each of which is planned by itself."""
    if op.successors:
        return True
    if op.has_trait(SymbolOpInterface) or isinstance(op, ModuleOp):
        return False
    if any(isinstance(each, SymbolRefAttr) for each in op.properties.values()):  # a call
        return any(map(is_plain_tensor, (*op.operands, *op.results)))
    nested = (each for region in op.regions for each in region.walk())
    return any(is_plain_tensor(value) for each in nested for value in each.operands)


def _only_sizes_restores(op: DimOp) -> bool:
    """Whether only restores use the size. It is erased with them, so it pins no layout."""
    return all(move_of(use.operation) for use in op.result.uses)


def _plain(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in dict.fromkeys(values) if is_plain_tensor(value)]


def _identity(value: SSAValue) -> Placement:
    return Placement.identity(TensorSpec.from_type(value.type).shape)
