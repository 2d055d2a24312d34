"""`grad`, `vmap` and their kin, over the interpreter's values."""
