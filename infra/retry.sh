#!/bin/sh
# Runs a command, and again up to three times while it exits 75. Any other status is final.
for _ in 1 2 3; do
    "$@"
    status=$?
    [ "$status" -eq 75 ] || exit "$status"
    sleep "${RETRY_SECONDS:-120}"
done
exec "$@"
