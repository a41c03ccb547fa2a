"""Generates answers with adapters, by continuous batching."""
