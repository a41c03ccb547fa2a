"""Reads and writes what a bake produces: artefacts, snapshots and the index."""
