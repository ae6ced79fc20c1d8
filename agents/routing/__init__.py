"""Decides whether a notification goes out, when, and to which addresses."""
