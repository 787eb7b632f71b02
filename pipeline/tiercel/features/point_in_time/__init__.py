"""Point-in-time features: aggregates over windows and rows of dated tables, as they stood at a row's own moment."""
