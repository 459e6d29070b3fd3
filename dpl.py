"""Dataflow patterns, which match subgraphs of ops. See docs/backends.md."""

from .passes.partition.patterns import DFPattern, Match, is_const, is_op, wildcard

__all__ = ["DFPattern", "Match", "is_const", "is_op", "wildcard"]
