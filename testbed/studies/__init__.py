"""Many runs as one: sweeps, and the reproductions of the papers. See docs/sweeps.md."""
