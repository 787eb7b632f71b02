"""Tiercel's version, which is also known where it runs from a checkout without being installed."""

VERSION = "0.3.0"
