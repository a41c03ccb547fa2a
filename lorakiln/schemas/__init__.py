"""Defines the settings, records, keys and table schemas that every other package uses."""
