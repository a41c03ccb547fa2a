"""Loads and runs language models, embedders, and the adapters on top of them."""
