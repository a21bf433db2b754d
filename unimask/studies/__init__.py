"""Work across runs: `compare`, `tune` and their reports."""
