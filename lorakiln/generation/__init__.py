"""Runs the base model for answers."""
