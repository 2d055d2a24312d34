"""The interpreter's values, and how the caller's become such."""
