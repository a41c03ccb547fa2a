"""Reads a question in the light of the turns before it. The rules are English."""
