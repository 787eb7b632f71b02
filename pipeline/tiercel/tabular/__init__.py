"""Models of a label that need no framework: the regression baseline, boosted trees, and their stack with a network."""
