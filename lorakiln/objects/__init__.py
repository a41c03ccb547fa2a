"""Reads and writes named bytes in a folder or an S3 bucket, and reads fsspec's other URLs."""
