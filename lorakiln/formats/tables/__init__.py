"""Reads CSV, TSV, JSON and Parquet, row by row."""
