"""The arithmetic that lorakiln does itself, in place of that of transformers."""
