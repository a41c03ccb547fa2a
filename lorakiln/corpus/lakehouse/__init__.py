"""Reads Delta and Iceberg tables, whose folders also hold the rows that were deleted."""
