"""Turns passages into the pairs and rewrites that adapters are trained on."""
