"""What studies and diagnostics both show: one HTML page."""
