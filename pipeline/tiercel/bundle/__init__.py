"""Writing, verifying and opening the folder that ships."""
