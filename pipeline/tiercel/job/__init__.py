"""The job file: its keys, its rules and the features that it declares."""
