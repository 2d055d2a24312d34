"""The public functions: call, guards, program, write back."""
