"""The manual's name for `Error`, which is defined in `core`."""

from .core.errors import Error

__all__ = ["Error"]
