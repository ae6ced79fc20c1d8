"""Everything that talks to Kafka, and the only package that imports aiokafka.

`cluster.py` is the interface that the runtime sees, and `client.py` implements it.
"""
