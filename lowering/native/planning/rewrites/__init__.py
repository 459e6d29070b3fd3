"""Rewrites of stages, which come before fusion."""
