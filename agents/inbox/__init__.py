"""The in-app inbox: its rows, and live streams of their changes."""
