"""Hands deliveries to providers, and follows each to its end."""
