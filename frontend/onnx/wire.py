"""Parses a model, but keeps the bytes of its large weights out of protobuf's hands.

Protobuf copies all that it parses, and copies a field again whenever it is read. So this walks the
fields that lead to a weight's bytes, reads those once, and leaves all others to protobuf. It does
not import `onnx`, so that a file can be read while that is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from onnx import ModelProto

_PATH = 7, 5, 9
"""The numbers of the fields `ModelProto.graph`, `GraphProto.initializer` and its `raw_data`."""
_LARGE = 1 << 12
_NUMBER, _BYTES = 0, 2
"""The wire types that ONNX uses along the path."""
_LONGEST_NUMBER = 10


class Excerpt(NamedTuple):
    """Whole fields of the model, its graph or an initializer, or at depth 3 a weight's bytes."""

    depth: int
    start: int
    stop: int


def split(read: Callable[[int, int], bytes], whole: Excerpt) -> Iterator[Excerpt]:
    """Cuts a message at its large fields. `read` gives the bytes between two positions."""
    depth, start, stop = whole
    at = start
    while depth < len(_PATH) and at < stop:
        head = read(at, at + 2 * _LONGEST_NUMBER)
        tag, tag_end = _read_number(head, 0)
        number, head_end = _read_number(head, tag_end)
        (field, kind), body = divmod(tag, 8), at + head_end
        end = body + number * (kind == _BYTES)
        if kind not in (_NUMBER, _BYTES) or number < 0 or end > stop:
            break  # Whatever is unusual or broken goes to protobuf, with all that follows it.
        if end - body >= _LARGE:
            yield Excerpt(depth, start, at)
            if field == _PATH[depth]:
                yield from split(read, Excerpt(depth + 1, body, end))
            start = end if field == _PATH[depth] else at
        at = end
    yield Excerpt(depth, start, stop)


def merge(model: ModelProto, parts: Iterable[tuple[Excerpt, bytes]]) -> dict[int, bytes]:
    """Fills a model, and gives the `raw_data` that its initializers then lack, by position."""
    messages: list[Any] = [model]
    weights: dict[int, bytes] = {}
    for (depth, _, _), data in parts:
        if depth == len(_PATH):
            messages[-1].ClearField("raw_data")
            weights[len(model.graph.initializer) - 1] = data
            continue
        if depth == len(messages):
            messages.append(model.graph if depth == 1 else model.graph.initializer.add())
        del messages[depth + 1 :]
        messages[depth].MergeFromString(data)
    return weights


def _read_number(head: bytes, start: int) -> tuple[int, int]:
    """A varint, which is negative if it is broken, and the position after it."""
    number = 0
    for position, byte in enumerate(head[start : start + _LONGEST_NUMBER]):
        number |= (byte & 127) << 7 * position
        if byte < 128:
            return number, start + position + 1
    return -1, start
