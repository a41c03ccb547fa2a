"""Trains many adapters at once on one frozen base model."""
