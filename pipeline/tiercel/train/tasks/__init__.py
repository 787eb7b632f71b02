"""What is trained, chosen and judged for retrieval and for ranking."""
