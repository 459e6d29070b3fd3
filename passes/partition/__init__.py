"""Dataflow patterns, and the partitioning of a program between the host and a device."""
