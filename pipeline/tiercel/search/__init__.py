"""The best items by dot product: exactly, or through an index."""
