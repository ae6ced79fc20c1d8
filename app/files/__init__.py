"""Turns the rows of a CSV or JSON Lines file into messages.

source ──► layout ──► csv_rows or json_rows ──► agents.mapping ──► messages
"""
