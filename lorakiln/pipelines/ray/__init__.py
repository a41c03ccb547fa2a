"""Runs stages and warm-ups on Ray. No other package imports Ray."""
