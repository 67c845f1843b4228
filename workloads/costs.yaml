# The CPU time of the bundled jobs, with and without their combiners, for the twin.
# Medians from benchmarks/job_costs.py, on generated text in splits of 500 kB.
grep:
  combined: {start: 68.4ms, map: 25.3ms/MB, reduce: 338ms/MB}
  plain: {start: 75.8ms, map: 15.8ms/MB, reduce: 45.5ms/MB}
inverted-index:
  combined: {start: 77.9ms, map: 1.14s/MB, reduce: 277ms/MB}
  plain: {start: 72ms, map: 804ms/MB, reduce: 168ms/MB}
monte-carlo:
  combined: {start: 72.8ms, map: 15.3s/MB, reduce: 0ms/MB}
  plain: {start: 80.4ms, map: 16.3s/MB, reduce: 0ms/MB}
wordcount:
  combined: {start: 72.4ms, map: 267ms/MB, reduce: 656ms/MB}
  plain: {start: 76.5ms, map: 238ms/MB, reduce: 153ms/MB}
join:
  combined: {start: 113ms, map: 367ms/MB, reduce: 92.4ms/MB}
  plain: {start: 117ms, map: 367ms/MB, reduce: 109ms/MB}
kmeans:
  combined: {start: 103ms, map: 1.4s/MB, reduce: 0ms/MB}
  plain: {start: 101ms, map: 1.21s/MB, reduce: 146ms/MB}
pagerank:
  combined: {start: 96.2ms, map: 859ms/MB, reduce: 175ms/MB}
  plain: {start: 93.4ms, map: 816ms/MB, reduce: 171ms/MB}
sort:
  combined: {start: 96.8ms, map: 114ms/MB, reduce: 149ms/MB}
  plain: {start: 95.6ms, map: 98ms/MB, reduce: 132ms/MB}
