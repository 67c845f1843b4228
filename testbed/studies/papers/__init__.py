"""The papers' claims beside our figures. See docs/papers.md."""
