"""Arrays and scalars of the dtypes that a graph lacks: dates, durations and records."""
