"""What a bake leaves behind: artefacts, snapshots and the index."""
