"""What a program takes, and the checks of a call against that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..dialects.core.errors import Error
from ..dialects.core.masks import unmasked_array
from ..dialects.core.types import Array, TensorSpec


@dataclass(frozen=True)
class Input:
    position: int
    name: str | None
    dtype: str
    shape: tuple[int | str | None, ...] | None
    """A string names a size, which must be the same wherever it stands. `None` is any."""

    def __str__(self) -> str:
        return f"input {self.position}" if self.name is None else f"input `{self.name}`"


def in_order(inputs: Sequence[Input], args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """The argument of each input."""
    if len(args) > len(inputs):
        plural = "" if len(inputs) == 1 else "s"
        raise Error(f"the program takes {len(inputs)} input{plural}, but got {len(args)}")
    given = dict(enumerate(args))
    for name, value in named.items():
        if (position := find(inputs, name).position) in given:
            raise Error(f"{inputs[position]} is given twice")
        given[position] = value
    if missing := [str(each) for each in inputs if each.position not in given]:
        counts = f"the program takes {len(inputs)}, but got {len(given)}"
        raise Error(f"missing {', '.join(missing)}: {counts}")
    return [given[each.position] for each in inputs]


def find(inputs: Sequence[Input], name: str) -> Input:
    for each in inputs:
        if each.name == name:
            return each
    names = [each.name for each in inputs if each.name is not None]
    raise Error(f"the program has no input named `{name}`, only {names}")


def as_array(input: Input, value: Any) -> Array:
    try:
        return unmasked_array(value, str(input))
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{input} must be an array: {error}") from None


def check(inputs: Sequence[Input], arrays: Sequence[Array]) -> list[TensorSpec]:
    """The types of arrays that suit the inputs."""
    bound: dict[str, tuple[int, Input]] = {}
    for input, array in zip(inputs, arrays, strict=True):
        if array.dtype.name != input.dtype:
            raise Error(f"{input} must be {input.dtype}, but is {array.dtype.name}")
        if input.shape is None:
            continue
        sizes = list(zip(input.shape, array.shape))
        if array.ndim != len(input.shape) or any(isinstance(a, int) and a != b for a, b in sizes):
            wanted = str(tuple(size if size is not None else "?" for size in input.shape))
            wanted = wanted.replace("'", "")
            raise Error(f"{input} must have shape {wanted}, but has {array.shape}")
        for name, size in sizes:
            if (
                isinstance(name, str)
                and (first := bound.setdefault(name, (size, input)))[0] != size
            ):
                raise Error(f"size `{name}` is {size} in {input}, but {first[0]} in {first[1]}")
    return [TensorSpec(array.shape, input.dtype) for input, array in zip(inputs, arrays)]
