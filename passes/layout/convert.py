"""`relax-convert-layout`: plans the layouts of a module, and applies the plan."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects.errors import describe_location, located
from ...dialects.layout.derived_rule import DerivedRule
from ...dialects.ops.layout import MovingOp
from ...dialects.rules import registry
from ...dialects.xdsl_compat.exact_dense import keep_constants_exact
from .choices import Rules, why_fixed
from .explain import explain, traffic
from .graph import LayoutGraph
from .junctions import Junctions, host_ops
from .patterns import CancelTransforms, ConvertOpLayout, Mover
from .planning import Cost, LayoutPlan, Surcharge, plan
from .requests import AnyLayout, Candidates, Desired, Request, Requests, spell


class Outcome(NamedTuple):
    warnings: list[str]
    """A line for each layout that was requested, or required by an op's rule, and not met."""
    is_optimal: bool
    """Whether the plan is proven to cost no more than any other for the whole program."""


@dataclass
class Conversion:
    request_of: Callable[[Operation], Request]
    convert_io: bool = False
    cost: Cost | None = None
    surcharge: Surcharge | None = None
    warnings: list[str] = field(default_factory=list[str])
    doubts: list[str] = field(default_factory=list[str])
    """The reasons why the plan is not proven optimal."""
    unmet: dict[Operation, str] = field(default_factory=dict[Operation, str])
    """The ops that cannot run as their own rules require, each with the reason."""
    _rules: Rules = field(default_factory=Rules)
    _options: dict[Hashable, Candidates] = field(default_factory=dict[Hashable, Candidates])

    def plan(self, module: ModuleOp) -> LayoutPlan:
        """Plans without changing any op, so a rule that raises leaves the module intact."""
        keep_constants_exact(module)
        junctions = Junctions(module, self.convert_io)
        for function, reason in junctions.kept:
            self._warn(function, f"@{function.sym_name.data} keeps its signature: {reason}")
        graph = LayoutGraph(module, self._options_with_warning, junctions)
        chosen = plan(graph, self.cost, self.surcharge)
        for node in graph.nodes:
            if node.op and node.is_fixed:
                self._warn_of_unmet_rule(node.op)
        if not chosen.is_optimal:
            self.doubts.append("the graph is too wide, or has too many layouts")
        if junctions.gaps and any(node.op for node in graph.nodes):
            self.doubts.append(
                f"layouts are not planned across {', '.join(sorted(junctions.gaps))}"
            )
        return chosen

    def apply(self, module: ModuleOp, chosen: LayoutPlan) -> None:
        mover, choices = Mover(), {node.op: c for node, c in chosen.choices.items() if node.op}
        convert, cancel = ConvertOpLayout(choices.get, self._rules, mover), CancelTransforms(mover)
        joined = [
            (node.junction, choice.placements[0], choice.pad(0))
            for node, choice in chosen.choices.items()
            if node.junction and not choice.placements[0].is_identity
        ]
        for junction, placement, pad in joined:
            junction.convert_sources(placement, pad, mover)
        convert.rewrite_all(list(choices))
        for junction, placement, pad in joined:
            junction.convert_sinks(placement, pad, mover)
        for op in [op for op in host_ops(module) if isinstance(op, MovingOp)]:
            if op.parent:
                cancel.match_and_rewrite(op, PatternRewriter(op))

    def options_of(self, op: Operation) -> Candidates | None:
        if (rule := self._rules.of(op)) is None:
            return None
        if (key := (rule, self.request_of(op))) not in self._options:
            with located(op):
                self._options[key] = Candidates(*key)
        return self._options[key]

    def _options_with_warning(self, op: Operation) -> Candidates | None:
        options = self.options_of(op)
        if options and options.complaint:
            self._warn(op, f"{op.name} {options.complaint}")
        elif not options and (request := self.request_of(op)):
            self._warn(op, f"{op.name} cannot run in {spell(request)}: {why_fixed(op)}")
        if options and not options.is_fixed:
            return options
        self._warn_of_unmet_rule(op)
        return None

    def _warn_of_unmet_rule(self, op: Operation) -> None:
        """For an op that stays as written, warns if a user's rule may want another layout."""
        function = registry.lookup(op.name, registry.LAYOUT_RULE)
        if function is None or isinstance(function, DerivedRule):
            return
        options = self.options_of(op)
        if options is None and not self.request_of(op):
            self.unmet[op] = f"cannot follow its layout rule: {why_fixed(op)}"
        elif options and options.rule.refusal not in (None, options.complaint):
            self.unmet[op] = options.rule.refusal or ""
        else:
            return
        self._warn(op, f"{op.name} {self.unmet[op]}")

    def _warn(self, op: Operation, message: str) -> None:
        where = describe_location(op.location)
        if not where and op.operands:
            message += f" (its input is {op.operands[0].type})"
        self.warnings.append(f"{where}: warning: {message}" if where else f"warning: {message}")


def convert_layout(
    module: ModuleOp,
    layout: AnyLayout | None = None,
    desired: Desired = (),
    *,
    convert_io: bool = False,
    cost: Cost | None = None,
) -> Outcome:
    """Runs the pass and returns its warnings. `cost(op, choice)` adds to each choice's price."""
    conversion = Conversion(Requests.parse(layout, desired).of, convert_io, cost)
    conversion.apply(module, conversion.plan(module))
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
        conversion = Conversion(Requests.parse(self.layout, self.desired).of, self.convert_io)
        conversion.apply(op, conversion.plan(op))
        lines = conversion.warnings
        if self.explain:
            lines = lines + explain(
                op, before, conversion.options_of, conversion.unmet, conversion.doubts
            )
        for line in lines:
            print(line, file=sys.stderr)
