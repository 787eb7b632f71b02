"""Models of a label that need no framework: a regression, boosted trees, and their ensemble with a network."""
