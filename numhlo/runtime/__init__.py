"""PJRT: devices, buffers and executables. This layer knows no graph."""
