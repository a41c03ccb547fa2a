"""Holds the back ends on which the augmenter's model can run."""
