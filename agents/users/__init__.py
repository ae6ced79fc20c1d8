"""Profiles, consent, addresses and erasure."""
