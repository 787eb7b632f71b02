"""The one way from users to lists and scores, for evaluation, data frames, files and HTTP."""
