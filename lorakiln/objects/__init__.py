"""Reads and writes named bytes in a folder or an S3 bucket, for sources and stores alike."""
