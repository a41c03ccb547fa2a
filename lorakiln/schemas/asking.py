"""The choices in asking a question, and their defaults."""

from typing import Literal

Mode = Literal["parametric", "context", "combine", "closed-book"]
Control = Literal["wrong-adapter", "gold-adapter", "gold-context", "da-rag", "da-rag-pairs"]
"""Further modes of `eval`, which tell apart retrieving, storing and merging."""

Rule = Literal["scores", "mean", "sum", "ties", "route", "rag-sequence", "rag-token"]
"""The first four make one adapter of several. The others run each adapter by itself."""

DEFAULT_MODE: Mode = "parametric"
DEFAULT_RULE: Rule = "route"
DEFAULT_K = 3
DEFAULT_MAX_TOKENS = 64
