"""Reads sources and cuts their documents into passages."""
