"""A schedule as text, such as `order=i0,i1 tile=i0:6,i1:16 vector=i1 ...`.

`relax-plan` prints these words and `relax.schedule` takes them. Each field of `Schedule` is one
word, whose spelling follows from the field's type. A nest's loops are named `i0`, `i1` and so on,
in the order in which its result is stored.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ....dialects.errors import Error
from ....dialects.te.expr import Load, Var
from ..planning.nest import LoopNest, extent
from .schedule import Schedule, Stores

PART = "part"
"""The word that says which of an op's kernels a schedule is for."""

_FIRST_WORDS = {
    "order": "order",
    "tile": "tile",
    "lane_axis": "vector",
    "lanes": "lanes",
    "block": "task",
    "split": "split",
    "task_order": "task_order",
    "grows": "grows",
    "panel": "pack",
    "fetched": "prefetch",
    "sparse": "skip_zeros",
    "unrolls": "unroll",
}
"""The first words to print, by field. The other fields follow, under their own names."""
_DERIVED = "rows", "turn", "most_trips"
"""The fields that a chain or a variant sets. They have no word, as a wrong one changes values."""
_TYPES = {each.name: each.type for each in fields(Schedule) if each.name not in _DERIVED}
WORDS = {name: _FIRST_WORDS.get(name, name) for name in (*_FIRST_WORDS, *_TYPES)}
"""The word for each field."""
_COUNT = "[1-9][0-9]{0,17}"

_Names = Mapping[Var, str]


def loop_names(nest: LoopNest) -> dict[Var, str]:
    return {axis: f"i{position}" for position, axis in enumerate(nest.axes)}


def format_extent(axis: Var) -> str:
    return f"({extent(axis)})" if axis.is_open else str(extent(axis))


def format_lengths(nest: LoopNest, length: Callable[[Var], object]) -> str:
    return _format_lengths({axis: length(axis) for axis in nest.axes}, loop_names(nest))


def format_schedule(nest: LoopNest, schedule: Schedule) -> str:
    return " ".join(f"{word}={text}" for word, text in words_of(nest, schedule).items())


def words_of(nest: LoopNest, schedule: Schedule) -> dict[str, str]:
    """Every word of a schedule, with its value."""
    names = loop_names(nest)
    values = vars(schedule) | {
        "tile": {axis: schedule.tile_length(axis) for axis in nest.axes},
        "block": {axis: schedule.block_length(axis) for axis in nest.axes},
    }
    return {word: _SPELLINGS[_TYPES[f]].format(values[f], names) for f, word in WORDS.items()}


def split_words(text: str) -> dict[str, str]:
    words: dict[str, str] = {}
    for each in text.split():
        word, _, value = each.partition("=")
        if word not in (known := [*WORDS.values(), PART]) or not value:
            raise Error(f"expected `WORD=VALUE`, for one of {', '.join(known)}, but got `{each}`")
        if word in words:
            raise Error(f"`{word}` is given twice")
        words[word] = value
    return words


def parse_words(words: Mapping[str, str], nest: LoopNest) -> dict[str, Any]:
    """The value of each field that `words` name. An operand is only wanted or not: a `bool`."""
    values: dict[str, Any] = {}
    for name, word in (each for each in WORDS.items() if each[1] in words):
        try:
            values[name] = _SPELLINGS[_TYPES[name]].parse(words[word], loop_names(nest))
        except Error as error:
            raise Error(f"in `{word}={words[word]}`, {error}") from None
    return values


def _format_loops(axes: Sequence[Var] | None, names: _Names) -> str:
    return ",".join(names[axis] for axis in axes or ()) or "none"


def _format_lengths(lengths: Mapping[Var, object], names: _Names) -> str:
    return ",".join(f"{name}:{lengths[a]}" for a, name in names.items() if a in lengths) or "none"


def _items(text: str) -> list[str]:
    return [] if text == "none" else text.split(",")


def _loops(items: Sequence[str], names: _Names) -> list[Var]:
    axes = {name: axis for axis, name in names.items()}
    for name in items:
        if name not in axes:
            raise Error(f"there is no loop `{name}`")
        if items.count(name) > 1:
            raise Error(f"`{name}` is named twice")
    return [axes[name] for name in items]


def _parse_order(text: str, names: _Names) -> list[Var]:
    if len(order := _loops(_items(text), names)) != len(names):
        raise Error("an order must name every loop")
    return order


def _parse_loop(text: str, names: _Names) -> Var:
    if "," in text:
        raise Error("the value must name one loop, or be `none`")
    return _loops([text], names)[0]


def _parse_lengths(text: str, names: _Names) -> dict[Var, int]:
    if not all(re.fullmatch(rf"\w+:{_COUNT}", each) for each in _items(text)):
        raise Error("the loops must have positive lengths, as in `i0:4`")
    pairs = [each.split(":") for each in _items(text)]
    return dict(zip(_loops([name for name, _ in pairs], names), (int(n) for _, n in pairs)))


def _parse_count(text: str, _: _Names) -> int:
    if not re.fullmatch(_COUNT, text):
        raise Error("the value must be a positive number")
    return int(text)


@dataclass(frozen=True)
class _Spelling:
    format: Callable[[Any, _Names], str]
    parse: Callable[[str, _Names], Any]

    def or_none(self) -> "_Spelling":
        return _Spelling(
            lambda value, names: "none" if value is None else self.format(value, names),
            lambda text, names: None if text == "none" else self.parse(text, names),
        )


def _choice(values: Mapping[str, Any], spell: Callable[[Any], str]) -> _Spelling:
    def parse(text: str, _: _Names) -> Any:
        if text not in values:
            raise Error(f"the value must be one of {', '.join(values)}")
        return values[text]

    return _Spelling(lambda value, _: spell(value), parse)


_ORDER = _Spelling(_format_loops, _parse_order)
_NUMBER = _Spelling(lambda value, _: str(value), _parse_count)
_FLAG = _choice({"yes": True, "no": False}, lambda v: "yes" if isinstance(v, Load) or v else "no")
_SPELLINGS: Mapping[Any, _Spelling] = {
    Sequence[Var]: _ORDER,
    Sequence[Var] | None: _ORDER.or_none(),
    Var | None: _Spelling(lambda axis, names: names[axis], _parse_loop).or_none(),
    Mapping[Var, int]: _Spelling(_format_lengths, _parse_lengths),
    int: _NUMBER,
    int | None: _NUMBER.or_none(),
    bool: _FLAG,
    Load | None: _FLAG,
    Sequence[Load]: _FLAG,
    Stores: _choice({each.name.lower(): each for each in Stores}, lambda each: each.name.lower()),
}
