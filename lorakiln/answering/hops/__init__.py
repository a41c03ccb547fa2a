"""Answers that take more than one passage: by retrieving again, or by comparing two."""
