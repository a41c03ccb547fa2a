"""The lorakiln command."""
