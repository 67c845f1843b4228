# The CPU time of the bundled jobs, with and without their combiners, for the twin.
wordcount:
  combined: {start: 20ms, map: 300ms/MB, reduce: 500ms/MB}
  plain: {start: 20ms, map: 300ms/MB, reduce: 200ms/MB}
