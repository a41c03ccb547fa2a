"""The ratios of docs/performance.md. Each times all its sides by turns, in one run."""
