"""Output, random draws and other calls from a running program to Python."""
