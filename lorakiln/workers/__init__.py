"""Implements the stages of a bake, as plain callables that know nothing of Ray."""
