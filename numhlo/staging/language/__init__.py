"""Python's statements, expressions and protocols."""
