"""The server under load. It runs as `lorakiln serve` does, in a process of its own."""
