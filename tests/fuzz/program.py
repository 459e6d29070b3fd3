"""A program as plain data: calls of builders, on tensors whose values are known."""

from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.dialects.core.dtypes import is_float

from .composites import COMPOSITES, WRAPPERS


@dataclass(eq=False)
class Tensor:
    value: np.ndarray
    is_constant: bool = False
    open_axes: dict = field(default_factory=dict)
    """For an input, the name of each open size, by axis. `None` is a `?` with no name."""
    shadows: list[np.ndarray] = field(default_factory=list)
    """What another correct backend might have computed, by rounding differently."""

    shape = property(lambda self: self.value.shape)
    ndim = property(lambda self: self.value.ndim)
    dtype = property(lambda self: self.value.dtype.name)

    @property
    def spec(self):
        sizes = [self.open_axes.get(axis, n) for axis, n in enumerate(self.shape)]
        return rx.TensorSpec(sizes, self.dtype)


@dataclass(eq=False)
class Call:
    op: str
    args: list
    kwargs: dict
    results: list[Tensor] = field(default_factory=list)
    inside: tuple = ()
    """A key of `WRAPPERS` and a positive scalar, to put the call in a branch or a loop."""

    @property
    def operands(self):
        nested = (each if isinstance(each, list) else [each] for each in (*self.args, *self.inside))
        return [each for items in nested for each in items if isinstance(each, Tensor)]

    def emit(self, values):
        def convert(argument):
            if isinstance(argument, list):
                return [convert(each) for each in argument]
            return (
                values.get(argument, argument.value) if isinstance(argument, Tensor) else argument
            )

        def plain():
            builder = COMPOSITES.get(self.op) or attrgetter(self.op)(ops)
            answer = builder(*convert(self.args), **self.kwargs)
            return list(answer) if isinstance(answer, list | tuple) else [answer]

        def blanks():
            return [ops.zeros([0] * each.ndim, each.dtype) for each in self.results]

        if not self.inside:
            return plain()
        return list(WRAPPERS[self.inside[0]](convert(self.inside[1]), plain, blanks))


@dataclass
class Program:
    calls: list[Call]
    outputs: list[Tensor]
    resized: list[dict] = field(default_factory=list)
    """For other sizes of the inputs, what stands for each tensor. After a refusal it is `None`."""

    @property
    def inputs(self):
        made = {result for call in self.calls for result in call.results}
        used = dict.fromkeys(each for call in self.calls for each in call.operands)
        return [each for each in used if each not in made and not each.is_constant]

    def trace(self):
        def body(*arguments):
            values = dict(zip(self.inputs, arguments))
            for call in self.calls:
                values.update(zip(call.results, call.emit(values)))
            return [values[each] for each in self.outputs]

        return rx.trace(body, *(each.spec for each in self.inputs))

    def smaller(self):
        """The programs with one call or output less. What a dropped call gave becomes an input."""
        for call in reversed(self.calls):
            calls = [each for each in self.calls if each is not call]
            made = [result for each in calls for result in each.results]
            kept = dict.fromkeys(t for t in (*self.outputs, *call.operands) if t in made)
            if kept:
                yield Program(calls, list(kept), self.resized if call is self.calls[-1] else [])
        for output in self.outputs if len(self.outputs) > 1 else ():
            yield replace(self, outputs=[each for each in self.outputs if each is not output])


def tolerance(array):
    """Of a float result: 1e-4 of its largest finite element (or of 1), and more in 16 bits."""
    return {"float16": 1e-2, "bfloat16": 4e-2}.get(array.dtype.name, 1e-4) * magnitude(array)


def magnitude(array):
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=1))


def mismatches(actual, expected, strictness=1):
    """Where two arrays of one type differ."""
    if not is_float(expected.dtype.name):
        return np.asarray(actual != expected)
    wide = actual.astype(float), expected.astype(float)
    return ~np.isclose(*wide, rtol=0, atol=tolerance(expected) / strictness, equal_nan=True)
