"""Ops as a graph of `te` stages, and the fusion of those stages into kernels."""
