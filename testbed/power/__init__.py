"""The power model: current curves, conversion losses and meters. See docs/power.md."""
