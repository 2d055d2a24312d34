"""Graph to machine code through LLVM, for programs on the CPU at which XLA is slow. Only `jit` imports llvmlite."""
