# The small trace of the GreenMap paper's Figure 3. Compare it with --set scheduler=fifo.
# The job sizes are the paper's; their order and times are assumed.
name: greenmap-small
cpu_scale: 0.15
topology: lan-rack
workload:
  jobs:
    - {at: 0s, maps: 1, task_time: 6s}
    - {at: 4s, maps: 2, task_time: 6s}
    - {at: 9s, maps: 1, task_time: 6s}
    - {at: 16s, maps: 8, task_time: 6s}
boinc: {replicas: 1}
scheduler: greenmap
