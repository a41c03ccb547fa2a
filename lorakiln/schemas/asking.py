"""The choices in asking a question, and their defaults."""

from typing import Literal

Mode = Literal["parametric", "context", "combine", "closed-book"]
Control = Literal["wrong-adapter", "gold-adapter", "gold-context", "da-rag", "da-rag-pairs"]
"""Further modes of `eval`, which tell apart retrieving, storing and merging."""

Merge = Literal["scores", "mean", "sum", "ties"]
"""Rules that make one adapter of several."""
Mix = Literal["route", "rag-sequence", "rag-token"]
"""Rules that run each adapter by itself."""
Rule = Literal[Merge, Mix]

DEFAULT_MODE: Mode = "parametric"
DEFAULT_RULE: Rule = "route"
DEFAULT_K = 3
DEFAULT_MAX_TOKENS = 64
