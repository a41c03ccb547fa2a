"""The HTTP server: OpenAI's chat completions, search, metrics and one page."""
