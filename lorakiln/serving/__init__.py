"""Retrieving, composing, generating and exporting."""
