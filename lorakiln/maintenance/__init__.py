"""Looks after a store: verify, rollback, gc and erase."""
