"""The loop IR, the third IR: its builder, its text, its math functions, and its translation to LLVM."""
