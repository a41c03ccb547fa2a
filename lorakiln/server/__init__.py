"""The HTTP server: OpenAI's API, search, metrics and one page."""
