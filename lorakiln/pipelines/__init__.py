"""Bakes and warm-ups: planning them, running their stages, and committing the result."""
