"""Keeps the questions that servers were asked, outside the store, and says what they show."""
