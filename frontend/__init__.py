"""From text, models and Python functions to modules."""

from ..dialects import dialect as dialect  # registers the built-in ops
