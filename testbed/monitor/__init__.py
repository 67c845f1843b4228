"""Prometheus and Grafana, set up for the testbed. See docs/monitoring.md."""
