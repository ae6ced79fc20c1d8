"""Moves all state to another partition count, while no worker runs.

`rules.py` says where each entry and record goes. `copier.py` writes them to a new generation of
topics, and `job.py` takes the steps in an order that can be cut short anywhere.
"""
