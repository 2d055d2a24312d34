"""The built-in types and the standard library, over the interpreter's values."""
