"""Other trainers of many adapters. Each runs in an environment of its own, without lorakiln."""
