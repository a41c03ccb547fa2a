"""Holds the operations that lorakiln computes itself, in place of those of transformers."""
