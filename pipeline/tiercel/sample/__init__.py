"""The synthetic shop that `tiercel demo` writes."""
