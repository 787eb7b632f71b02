"""NVTabular's own output, with its schema and categories."""
