"""When the native backend may spare itself the layout planner."""

import pytest
from support import main_of
from support.native_programs import conv

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.planning import layouts
from xdsl_relax.lowering.native.planning.cpu import host

X = rx.TensorSpec((2, 16, 16, 16))


def swap(x):
    return ops.permute_dims(x, (0, 1, 3, 2))


PROGRAMS = {
    "no moves": (lambda x: ops.exp(x) + x, False),
    "a move between products": (lambda x: ops.nn.softmax(swap(x @ x) @ x), False),
    "moves around a scan": (lambda x: swap(ops.cumsum(swap(x @ x), axis=3)) @ x, True),
    "two moves in a row": (lambda x: swap(swap(x @ x)) @ x, True),
    "a convolution": (lambda x: conv(x, 16, 3), True),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_planner_is_skipped_only_where_it_would_change_nothing(name, monkeypatch):
    program, changes = PROGRAMS[name]
    lazy, eager, before = (main_of(program, X).parent_op() for _ in range(3))
    plans, plan = [], layouts.Conversion.plan
    monkeypatch.setattr(layouts.Conversion, "plan", lambda *args: plans.append(1) or plan(*args))
    layouts.choose_layouts(lazy, host())
    assert bool(plans) == changes
    monkeypatch.setattr(layouts, "_may_start_a_change", lambda *args: True)
    layouts.choose_layouts(eager, host())
    assert str(lazy) == str(eager) and (str(eager) != str(before)) == changes
