"""`tiercel update`: new events and items are folded into a bundle, with no training."""
