"""What a config, a mask or a run is like: `inspect` and `summary`."""
