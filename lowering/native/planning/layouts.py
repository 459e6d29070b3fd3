"""Asks the layout planner for the layouts that suit native code.

Channels go last: a vector then holds neighbouring channels for any channel count, a 1x1
convolution is a plain matrix product, and only weights need blocking, which `packing` does. The
exception is a convolution whose few output channels would leave most lanes idle. Its channels go
first, so that a vector holds neighbouring pixels.
"""

import math

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ....dialects.core.dtypes import is_float
from ....dialects.core.sizes import typical
from ....dialects.core.types import TensorSpec
from ....dialects.indexing import Layout
from ....dialects.layout.derived_rule import DerivedRule
from ....dialects.ops.layout import MovingOp
from ....dialects.ops.nn.convolution import AnyConvOp
from ....dialects.ops.nn.named_axes import sizes_in
from ....dialects.rules import registry, storage
from ....dialects.rules.inference import attrs_of
from ....passes.layout import LayoutChoice
from ....passes.layout.convert import Conversion
from ....passes.layout.requests import Request, as_request
from .cpu import Cpu
from .nest import itemsize

_FEWEST_CHANNELS_FOR_A_VECTOR = 8


def choose_layouts(module: ModuleOp, cpu: Cpu) -> None:
    def request_of(op: Operation) -> Request:
        if not isinstance(op, AnyConvOp):
            return ()
        return as_request(f"NC{op.SPATIAL}" if _suits_pixels(op, cpu) else f"N{op.SPATIAL}C")

    conversion = Conversion(request_of, cost=_cost)
    if any(_may_start_a_change(op, conversion) for op in module.walk()):
        conversion.apply(module, conversion.plan(module))


def _may_start_a_change(op: Operation, conversion: Conversion) -> bool:
    """Whether an op may offer the planner a new layout. A transformer often has no such op."""
    rule = registry.lookup(op.name, registry.LAYOUT_RULE)
    if conversion.request_of(op) or storage.PROPERTY in op.properties:
        return True
    if not isinstance(op, MovingOp):
        return not isinstance(rule, DerivedRule | None)
    neighbours = op.x.owner, *(use.operation for use in op.result.uses)
    return not all(_keeps_its_layout(each, conversion) for each in neighbours)


def _keeps_its_layout(owner: Operation | Block, conversion: Conversion) -> bool:
    """A layout may pass through a block, a call or a loop, which are not registered ops."""
    if isinstance(owner, Block | MovingOp) or not registry.find(owner.name):
        return False
    options = conversion.options_of(owner)
    return options is None or options.is_fixed


def _suits_pixels(op: AnyConvOp, cpu: Cpu) -> bool:
    """Whether a convolution gains more from vectors of pixels than transposes cost."""
    weight, result = (TensorSpec.from_type(each.type) for each in (op.weight, op.results[0]))
    _, kernel_layout, layout = op.named_layouts(attrs_of(op))
    sizes, kernel = sizes_in(layout, result.sizes), sizes_in(kernel_layout, weight.sizes)
    channels, width, lanes = typical(sizes["C"]), typical(sizes["W"]), cpu.lanes([result.dtype])
    taps = math.prod(typical(kernel[axis]) for axis in op.SPATIAL)
    is_wide = width >= lanes and is_float(weight.dtype)
    return is_wide and 2 * channels <= lanes and taps > 2


def _cost(op: Operation, choice: LayoutChoice) -> float:
    """Charges a channels-first pool one extra pass over its input, as it vectorises poorly."""
    layout = choice.attrs.get("layout")
    if layout is None or "pool_size" not in choice.attrs or str(layout)[-1] in "Cc":
        return 0
    data, written = TensorSpec.from_type(op.operands[0].type), Layout(attrs_of(op).layout)
    channels = (data.shape[written.index("C")] or 0) * written.factor("C")
    return typical(data.count) * itemsize(data.dtype) * (channels >= _FEWEST_CHANNELS_FOR_A_VECTOR)
