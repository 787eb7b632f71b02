"""What a model is in either framework: its name, settings, features and labels."""
