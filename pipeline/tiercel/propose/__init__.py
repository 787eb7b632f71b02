"""A first job file, proposed from the data: profile the columns, give them roles, write the text."""
