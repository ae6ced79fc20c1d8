"""Maps someone else's columns or JSON keys to the fields of a message, for files and sources.

kinds ──► fields (cells, dates) ──► field_map ──► rows
"""
