"""Preprocessing on GPUs."""
