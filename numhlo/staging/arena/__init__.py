"""Lists, deques, dictionaries and sets that change with the data. They live in the arena of a kernel."""
