"""Writes docs/ops.md from the ops' docstrings: `python docs/generate_ops.py`."""

import doctest
import inspect
import operator
from itertools import groupby
from pathlib import Path

from xdsl_relax import ops
from xdsl_relax.dialects import Relax
from xdsl_relax.dialects.ops.base import RelaxOp

PAGE = Path(__file__).with_name("ops.md")

PREAMBLE = """\
import numpy as np
import xdsl_relax as rx
from xdsl_relax import ops


def run(builder, *args, **kwargs):
    results = rx.compile(rx.trace(lambda: builder(*args, **kwargs)), backend="numpy")()
    return tuple(map(show, results)) if isinstance(results, tuple) else show(results)


def show(array):
    return (array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist()
"""

INTRODUCTION = f"""\
# Op reference

<!-- Written by docs/generate_ops.py from the ops' docstrings. Edit those. -->

Each heading is a builder in `xdsl_relax.ops`. In IR the op is `relax.` and the same name, with \
the tensors as operands and the other parameters as properties:

```mlir
%i = relax.argmax(%x, axis = 1) : (tensor<2x3xf32>) -> tensor<2xi64>
```

Unless an op says otherwise:

- It takes every [dtype](limits.md) that can run, of any rank, empty or with `?` sizes.
- Its operands have one dtype. Nothing is promoted; a Python number takes the other operand's dtype.
- Elementwise ops broadcast as in NumPy, and a negative axis counts from the end.
- A reduction takes `axis`, which is all axes by default. `keepdims` leaves those with size 1.
- Adding bools is `or`, and multiplying them is `and`.
- Math on floats of 16 bits or fewer is done in float32 and rounded once.
- A `shape` may hold `value.size(axis)` where a size is known only at run time.

In the examples, a list becomes a constant of int64, float32 or bool, and `run` is this:

```python
{PREAMBLE}```
"""

OPS: list[type[RelaxOp]] = [op for op in Relax.operations if issubclass(op, RelaxOp)]


def short_name(op: type[RelaxOp]) -> str:
    return op.name.removeprefix("relax.")


def signature(op: type[RelaxOp]) -> str:
    """The builder's parameters and defaults, without their types."""
    parameters = inspect.signature(operator.attrgetter(short_name(op))(ops)).parameters
    bare = [each.replace(annotation=each.empty) for each in parameters.values()]
    return str(inspect.Signature(bare))


def title(op: type[RelaxOp]) -> str:
    """The name of the op's family, from that of its module."""
    return op.__module__.rpartition(".")[2].replace("_", " ").capitalize()


def entry(op: type[RelaxOp]) -> str:
    text = inspect.cleandoc(op.__doc__ or "")
    prose = [each.strip() for each in doctest.DocTestParser().parse(text) if isinstance(each, str)]
    example = text[text.index(">>>") :].removesuffix(prose[-1]).strip()
    call = f"`{short_name(op)}{signature(op)}`"
    parts = [f"### {short_name(op)}", call, prose[0], f"```pycon\n{example}\n```", prose[-1]]
    return "\n\n".join(filter(None, parts))


def render() -> str:
    contents, sections = ["| Family | Ops |", "|---|---|"], list[str]()
    for family, group in groupby(sorted(OPS, key=title), title):
        members = list(group)
        links = (f"[{name}](#{name.replace('.', '')})" for name in map(short_name, members))
        contents.append(f"| {family} | {', '.join(links)} |")
        sections += [f"## {family}", *map(entry, members)]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
