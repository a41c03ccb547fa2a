"""Analyses the wording of a question: its form, its parts, what it leans on, and small talk."""
