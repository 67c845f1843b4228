"""A live view of a run's record, for Prometheus. See docs/metrics.md."""
