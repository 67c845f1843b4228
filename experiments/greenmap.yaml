# The GreenMap paper's evaluation: its Table 1 trace on its rack. It lasts hours, so use --simulate,
# or shrink it with --set workload.task_time=2s.
name: greenmap
cpu_scale: 0.15
topology: lan-rack
workload: {job: wordcount, trace: greenmap, load: 0.6, task_time: 70s}
scheduler: greenmap
