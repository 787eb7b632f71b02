"""HTTP over a bundle."""
