"""PostgreSQL, SQLite and DuckDB files, behind one interface."""
