"""One package for each thing that Belfry does. `topology.py` wires their agents together."""
