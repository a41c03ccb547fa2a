"""Runs a bake as a job on a cluster, from a machine without Ray, torch or pyarrow."""
