"""Settings, records, keys and table schemas: the vocabulary of every other package."""
