# The CPU time of the bundled jobs, with and without their combiners, for the twin.
# Medians from benchmarks/job_costs.py, on generated text in splits of 500 kB.
grep:
  combined: {start: 35.8ms, map: 13.1ms/MB, reduce: 266ms/MB}
  plain: {start: 36.8ms, map: 12.3ms/MB, reduce: 57.8ms/MB}
inverted-index:
  combined: {start: 35.2ms, map: 603ms/MB, reduce: 165ms/MB}
  plain: {start: 35.9ms, map: 419ms/MB, reduce: 106ms/MB}
monte-carlo:
  combined: {start: 42.8ms, map: 10.3s/MB, reduce: 0ms/MB}
  plain: {start: 38.6ms, map: 10.3s/MB, reduce: 32.7ms/MB}
wordcount:
  combined: {start: 38.8ms, map: 139ms/MB, reduce: 398ms/MB}
  plain: {start: 35.5ms, map: 104ms/MB, reduce: 79ms/MB}
