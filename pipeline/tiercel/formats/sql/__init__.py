"""A table that a query makes, from files or in a database."""
