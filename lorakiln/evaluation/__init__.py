"""Scores a store: metrics, controls, the report, and a look inside one document."""
