"""Hands a snapshot's adapters to other engines: as a catalog of files, or on vLLM's demand."""
