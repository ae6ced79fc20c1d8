"""Reads other teams' topics, in their own shapes, as if they were Belfry's public topics.

a record ──► formats (registry, decoders) ──► mapper ──► translator ──► agent
                                                                          │
             the repartition topic of engagement events, requests or user updates
"""
