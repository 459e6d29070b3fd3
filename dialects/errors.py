"""The error that every refusal raises, and where in the user's program it points."""

from __future__ import annotations

import textwrap
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from xdsl.utils.exceptions import DiagnosticException, VerifyException

if TYPE_CHECKING:
    from xdsl.ir import Attribute, Operation

_exit: type[SystemExit] | None = None


class Error(DiagnosticException):
    """Something is wrong with a user's program, file or arguments."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(_with_exit(cls, _exit) if _exit else cls, *args)

    def __init__(self, message: str, location: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        """`file:line:col`, or the node of an imported model, where known."""

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class VerifyError(Error, VerifyException):
    """An op breaks its type relation."""


class LinkError(Error):
    """An outside call has no function that suits it, whatever the sizes are."""


def exit_if_uncaught(exit: type[SystemExit]) -> None:
    """Makes each later `Error` an instance of `exit` too, for a command whose `main` is not ours.

    Handlers still catch it as an `Error`. If none does, Python prints its `code` and exits.
    """
    global _exit
    _exit = exit


@cache
def _with_exit(kind: type[Error], exit: type[SystemExit]) -> Any:
    return kind if issubclass(kind, exit) else type(kind.__name__, (kind, exit), {})


def brief(value: object) -> str:
    """A value as text that is short enough for a message, even if the value holds weights."""
    return textwrap.shorten(str(value), 200, placeholder=" ...")


def describe_location(location: Attribute) -> str | None:
    """The innermost position or name in a location."""
    # The import is here so that a start from the cache does not pay for it.
    from xdsl.dialects.builtin import FileLineColLoc, NameLoc

    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}:{location.column.data}"
    if isinstance(location, NameLoc):
        return describe_location(location.location) or location.desc.data
    return None


class located:
    """Points errors that do not yet have a location at `op`.

    Passes enter it for every op, and a class is quicker to enter than a generator.
    """

    def __init__(self, op: Operation) -> None:
        self._op = op

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, Error):
            error.location = error.location or describe_location(self._op.location)
