"""`relax-convert-layout`: plans the layouts of each block, and applies the plan."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects.core.dense import keep_constants_exact
from ...dialects.core.errors import describe_location, located
from ...dialects.indexing import Layout
from ...dialects.layout.derived_rule import DerivedRule
from ...dialects.ops.layout import MovingOp
from ...dialects.rules import registry
from .choices import LayoutChoice, Rule, Rules, why_fixed
from .explain import explain, traffic
from .graph import LayoutGraph, splits_the_plan
from .patterns import CancelTransforms, ConvertOpLayout, Mover
from .planning import Cost, LayoutPlan, plan
from .requests import Candidates, Requests
from .signature import convert_signature, referenced_symbols


class Outcome(NamedTuple):
    warnings: list[str]
    """A line for each layout that was requested, or required by an op's rule, and not met."""
    is_optimal: bool
    """Whether it is proven that no other plan for the whole program costs less."""


@dataclass
class _Conversion:
    requests: Requests
    convert_io: bool = False
    cost: Cost | None = None
    warnings: list[str] = field(default_factory=list[str])
    doubts: list[str] = field(default_factory=list[str])
    """The reasons why the plan is not proven optimal."""
    unmet: dict[Operation, str] = field(default_factory=dict[Operation, str])
    """The ops that cannot run as their own rules require, each with the reason."""
    _rules: Rules = field(default_factory=Rules)
    _options: dict[Rule, Candidates] = field(default_factory=dict[Rule, Candidates])

    def run(self, module: ModuleOp) -> None:
        """Plans every block before changing any, so a rule that raises leaves the module intact."""
        keep_constants_exact(module)
        called = referenced_symbols(module) if self.convert_io else set[str]()
        blocks = dict.fromkeys(op.parent for op in module.walk() if registry.find(op.name))
        plans: list[tuple[Block, func.FuncOp | None, LayoutPlan]] = []
        for block in filter(None, blocks):
            function = self._changeable_function(block, called)
            graph = LayoutGraph(block, self._options_with_warning, function is not None)
            plans.append((block, function, plan(graph, self.cost)))
            for node in graph.nodes:
                if node.op and node.is_fixed:
                    self._warn_of_unmet_rule(node.op)
        if not all(chosen.is_optimal for _, _, chosen in plans):
            self.doubts.append("the graph is too wide, or has too many layouts")
        if plans and (names := sorted({op.name for op in module.walk() if splits_the_plan(op)})):
            self.doubts.append(f"layouts are not planned across {', '.join(names)}")

        mover, choices = Mover(), dict[Operation, LayoutChoice]()
        convert, cancel = ConvertOpLayout(choices.get, self._rules, mover), CancelTransforms(mover)
        for block, function, chosen in plans:
            choices.update((node.op, each) for node, each in chosen.choices.items() if node.op)
            for op in list(block.ops):
                if op.parent:
                    with located(op):
                        convert.match_and_rewrite(op, PatternRewriter(op))
            if function:
                placements = {
                    node.signature: choice.placements[0]
                    for node, choice in chosen.choices.items()
                    if node.signature is not None and not choice.placements[0].is_identity
                }
                convert_signature(function, placements, mover)
        for op in [op for op in module.walk() if isinstance(op, MovingOp)]:
            if op.parent:
                cancel.match_and_rewrite(op, PatternRewriter(op))

    def options_of(self, op: Operation) -> Candidates | None:
        if (rule := self._rules.of(op)) is None:
            return None
        if rule not in self._options:
            with located(op):
                self._options[rule] = Candidates(rule, self.requests.of(op))
        return self._options[rule]

    def _options_with_warning(self, op: Operation) -> Candidates | None:
        options = self.options_of(op)
        if options and options.complaint:
            self._warn(op, f"{op.name} {options.complaint}")
        elif not options and (request := self.requests.of(op)):
            self._warn(
                op, f"{op.name} cannot run in {','.join(map(str, request))}: {why_fixed(op)}"
            )
        is_free = options and (options.rule.names is not None or options.rule.written.is_stored)
        if not is_free:
            self._warn_of_unmet_rule(op)
        return options if is_free else None

    def _warn_of_unmet_rule(self, op: Operation) -> None:
        """For an op that stays as written, warns if a user's rule may want another layout."""
        function = registry.lookup(op.name, registry.LAYOUT_RULE)
        if function is None or isinstance(function, DerivedRule):
            return
        options = self.options_of(op)
        if options is None and not self.requests.of(op):
            self.unmet[op] = f"cannot follow its layout rule: {why_fixed(op)}"
        elif options and options.rule.refusal not in (None, options.complaint):
            self.unmet[op] = options.rule.refusal or ""
        else:
            return
        self._warn(op, f"{op.name} {self.unmet[op]}")

    def _changeable_function(self, block: Block, called: set[str]) -> func.FuncOp | None:
        if not self.convert_io or not isinstance(function := block.parent_op(), func.FuncOp):
            return None
        name = function.sym_name.data
        if name not in called and len(function.body.blocks) == 1:
            return function
        if block is function.body.first_block:
            reason = "it is called" if name in called else "it has several blocks"
            self._warn(function, f"@{name} keeps its signature: {reason}")
        return None

    def _warn(self, op: Operation, message: str) -> None:
        where = describe_location(op.location)
        if not where and op.operands:
            message += f" (its input is {op.operands[0].type})"
        self.warnings.append(f"{where}: warning: {message}" if where else f"warning: {message}")


def convert_layout(
    module: ModuleOp,
    layout: Layout | str | None = None,
    desired: Sequence[str] = (),
    *,
    convert_io: bool = False,
    cost: Cost | None = None,
) -> Outcome:
    """Runs the pass and returns its warnings. `cost(op, choice)` adds to each choice's price."""
    requests = Requests.parse(layout, desired)
    conversion = _Conversion(requests, convert_io, cost)
    conversion.run(module)
    return Outcome(conversion.warnings, not conversion.doubts)


@dataclass(frozen=True)
class ConvertLayoutPass(ModulePass):
    """Runs ops in the layouts that are asked for, moving as few bytes as possible."""

    name = "relax-convert-layout"

    layout: str | None = None
    """The data layout of every convolution."""
    desired: tuple[str, ...] = ()
    """Layouts op by op, each as in `relax.nn.conv2d=NCHW4c,OIHW4i4o`."""
    convert_io: bool = False
    """Lets the signatures of functions change too."""
    explain: bool = False
    """Reports each transform that remains to standard error."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        before = traffic(op) if self.explain else []
        conversion = _Conversion(Requests.parse(self.layout, self.desired), self.convert_io)
        conversion.run(op)
        lines = conversion.warnings
        if self.explain:
            lines = lines + explain(
                op, before, conversion.options_of, conversion.unmet, conversion.doubts
            )
        for line in lines:
            print(line, file=sys.stderr)
