"""Writes users, suppressions, audiences and secrets as JSON Lines, and reads such a file back.

`snapshot` copies tables from their changelogs. Each dataset's module makes its records from that,
and turns them into messages again. `framing` writes and checks the file as a whole.
"""
