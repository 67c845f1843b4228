"""From a workload to the server's job plans, with programs and input on the server's disk."""

from testbed.workload.plan import RealJob, Staged, stage

__all__ = ["RealJob", "Staged", "stage"]
