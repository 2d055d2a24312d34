"""The derivative rules of the primitives."""
