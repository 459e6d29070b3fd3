"""From scheduled loop nests to LLVM IR and machine code."""
