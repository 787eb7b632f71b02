"""`tiercel tune`: a search of settings on validation rows. Each trial is a `tiercel train` of its own."""
