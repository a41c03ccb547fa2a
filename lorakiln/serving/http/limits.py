"""What one request may ask for. docs/serving.md states them."""

BODY_BYTES = 1 << 20
BODY_SECONDS = 10
PROMPT_CHARACTERS = 32_000
"""Of all messages together. The base model's own limit, in tokens, holds too."""
MESSAGES = 200
K = 20
MAX_TOKENS = 4096
STOPS = 4
STOP_CHARACTERS = 200
FILTER_VALUES = 1000
FILTER_SCANS = 20
"""Wildcards and metadata names, each of which goes through all passages."""
STORE_SECONDS = 10
"""For one file."""
AT_WORK = 32
"""Requests. Others wait in the queue."""
SHUTDOWN_SECONDS = 25
