"""Asks the layout planner for the layouts that suit native code.

Channels go last: a vector then holds neighbouring channels for any channel count, a 1x1
convolution is a plain matrix product, and only weights need blocking, which `packing` does.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ....dialects.core.sizes import typical
from ....dialects.core.types import TensorSpec
from ....dialects.indexing import Layout
from ....dialects.rules.inference import attrs_of
from ....passes.layout import LayoutChoice, convert_layout
from .nest import itemsize

_REQUESTS = [
    f"relax.nn.conv{len(spatial)}d{kind}=N{spatial}C"
    for spatial in ("W", "HW", "DHW")
    for kind in ("", "_transpose")
]
_FEWEST_CHANNELS_FOR_A_VECTOR = 8


def choose_layouts(module: ModuleOp) -> None:
    convert_layout(module, desired=_REQUESTS, cost=_cost)


def _cost(op: Operation, choice: LayoutChoice) -> float:
    """Charges a channels-first pool one extra pass over its input, as it vectorises poorly."""
    layout = choice.attrs.get("layout")
    if layout is None or "pool_size" not in choice.attrs or str(layout)[-1] in "Cc":
        return 0
    data, written = TensorSpec.from_type(op.operands[0].type), Layout(attrs_of(op).layout)
    channels = (data.shape[written.index("C")] or 0) * written.factor("C")
    return typical(data.count) * itemsize(data.dtype) * (channels >= _FEWEST_CHANNELS_FOR_A_VECTOR)
