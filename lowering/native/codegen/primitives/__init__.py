"""The primitives of formulas, as LLVM instructions."""
