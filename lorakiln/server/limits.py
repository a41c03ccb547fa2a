"""Sets the server's limits, which docs/serving.md states."""

from lorakiln.schemas.asking import MAX_QUESTION_CHARACTERS

BODY_BYTES = 1 << 20
BODY_SECONDS = 10
PROMPT_CHARACTERS = MAX_QUESTION_CHARACTERS
"""The most that all messages have together. The base model's limit, in tokens, holds too."""
MESSAGES = 200
"""A chat with more messages than this, or more characters, loses its oldest turns."""
IGNORED = 100
"""The most unknown fields of one object, since each is checked for a misspelling."""
PROMPTS = 20
COMMENT_CHARACTERS = 2000
K = 20
MAX_TOKENS = 4096
"""A request for more gets this many."""
STOPS = 4
STOP_CHARACTERS = 200
FILTER_VALUES = 1000
FILTER_SCANS = 20
"""The most wildcards and metadata names in a filter, since each goes through all passages."""
STORE_SECONDS = 10
"""The time that the store has to give one file."""
AT_WORK = 32
"""The requests that are answered at once. Others wait in the queue."""
KEEP_ALIVE_SECONDS = 65
"""Longer than a proxy's keep-alive, so that the proxy never meets a closing socket."""
CONNECTIONS = 4096
"""The most open connections, unless half of the process's descriptors are fewer."""
BACKLOG = 2048
SHUTDOWN_SECONDS = 25
