"""From a workload to the server's job plans, with programs and input on the server's disk."""

from testbed.staging.planning import RealJob, Staged, stage

__all__ = ["RealJob", "Staged", "stage"]
