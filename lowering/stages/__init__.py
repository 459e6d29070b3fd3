"""Ops as a graph of `te` stages, and the fusion of those stages into kernels."""

from ...dialects import dialect as dialect  # registers the built-in ops
