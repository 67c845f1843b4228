# The BOINC-MR paper's full size, as a modelled job: try it with --simulate.
# Stated: 50 nodes, 1 GB, 100 maps, two replicas. Derived: the server's upload rate and the size of
# the map output. Assumed: the other rates, the delays, the reduces, the output and the task times.
# Its nodes are all alike. `testbed reproduce boinc-mr` adds the paper's slow node, and polling.
name: boinc-mr
topology:
  server: {up: 10Mbit/s, down: 100Mbit/s, delay: 5ms}
  nodes:
    - {name: node, count: 50, up: 10Mbit/s, down: 10Mbit/s, delay: 40ms}
workload:
  maps: 100
  reduces: 10
  model: {input: 1GB, map_output: 1.3GB, output: 10MB, map: 20s, reduce: 120s}
boinc: {replicas: 2, quorum: 2, deadline: 24h, transfers: peers}
