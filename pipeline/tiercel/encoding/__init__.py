"""Vocabulary look-up, list padding and scaling on Arrow arrays: the one code that training and serving share."""
