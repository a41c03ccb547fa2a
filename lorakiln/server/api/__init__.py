"""OpenAI's three ways to ask: chat completions, completions and responses."""
