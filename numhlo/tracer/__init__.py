"""The values that stand in for arrays and numbers while a function is traced, and the state they share."""
