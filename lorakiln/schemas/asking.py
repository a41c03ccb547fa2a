"""The choices in asking a question, and their defaults."""

from typing import Literal

Mode = Literal["parametric", "context", "combine", "closed-book"]
Rule = Literal["scores", "mean", "sum"]

DEFAULT_MODE: Mode = "parametric"
DEFAULT_RULE: Rule = "scores"
DEFAULT_K = 1
DEFAULT_MAX_TOKENS = 64
