"""Why a function compiles again, or takes long to."""
