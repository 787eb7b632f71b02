"""A job's table, whatever its format, as typed pieces of bounded size."""
