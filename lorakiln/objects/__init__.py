"""Named bytes in a folder or an S3 bucket, for sources and stores alike."""
