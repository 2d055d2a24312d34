"""Writers of seeded random programs, for `random_programs.py`."""
