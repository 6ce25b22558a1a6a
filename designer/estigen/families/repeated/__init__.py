"""Plants of many like parts: an estimator for one of them, run for all in a loop."""
