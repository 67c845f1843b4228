"""Policies: which task goes to which node, and when."""
