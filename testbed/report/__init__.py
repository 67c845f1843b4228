"""Figures and pages. See docs/report.md."""
