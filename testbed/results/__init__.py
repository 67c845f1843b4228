"""The record of a run, and all that is worked out from it: summary, checks and power."""
