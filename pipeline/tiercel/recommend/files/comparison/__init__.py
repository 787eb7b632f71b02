"""`tiercel compare`: two bundles, judged on the same events."""
