"""Code of ours that XLA's programs call on the CPU."""
