"""The places where the augmenter's model can run."""
