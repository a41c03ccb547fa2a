"""Talks to an OpenAI-compatible server, for the augmenter, the reader and the judge."""

from lorakiln.models.endpoint.client import Endpoint

__all__ = ["Endpoint"]
