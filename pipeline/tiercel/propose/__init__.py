"""A first job file, proposed from the data: sample each table, give its columns roles, write the text."""
