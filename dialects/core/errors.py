"""The error that every refusal raises, and where in the user's program it points."""

import textwrap
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import FileLineColLoc, NameLoc
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import DiagnosticException, VerifyException


class Error(DiagnosticException):
    """Something is wrong with a user's program, file or arguments."""

    __module__ = "xdsl_relax.dialects.errors"  # the public name, which tracebacks print

    def __init__(self, message: str, location: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        """`file:line:col`, or the node of an imported model, where known."""

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class VerifyError(Error, VerifyException):
    """An op breaks its type relation."""


def brief(value: object) -> str:
    """A value for a message, which weights must not flood."""
    return textwrap.shorten(str(value), 200, placeholder=" ...")


def describe_location(location: Attribute) -> str | None:
    """The innermost position or name in a location."""
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}:{location.column.data}"
    if isinstance(location, NameLoc):
        return describe_location(location.location) or location.desc.data
    return None


@contextmanager
def located(op: Operation) -> Generator[None]:
    """Points errors that do not yet have a location at `op`."""
    try:
        yield
    except Error as error:
        error.location = error.location or describe_location(op.location)
        raise
