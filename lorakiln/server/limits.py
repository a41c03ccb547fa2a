"""What one request may ask for. docs/serving.md states them."""

from lorakiln.schemas.asking import MAX_QUESTION_CHARACTERS

BODY_BYTES = 1 << 20
BODY_SECONDS = 10
PROMPT_CHARACTERS = MAX_QUESTION_CHARACTERS
"""Of all messages together. The base model's own limit, in tokens, holds too."""
MESSAGES = 200
"""Beyond either, the oldest turns are left out."""
PROMPTS = 20
COMMENT_CHARACTERS = 2000
K = 20
MAX_TOKENS = 4096
"""A request for more gets this many."""
STOPS = 4
STOP_CHARACTERS = 200
FILTER_VALUES = 1000
FILTER_SCANS = 20
"""Wildcards and metadata names, each of which goes through all passages."""
STORE_SECONDS = 10
"""For one file."""
AT_WORK = 32
"""Requests. Others wait in the queue."""
KEEP_ALIVE_SECONDS = 65
"""It is longer than a proxy's, which then never meets a closing socket."""
CONNECTIONS = 4096
"""Or half the descriptors that the process may open."""
BACKLOG = 2048
SHUTDOWN_SECONDS = 25
