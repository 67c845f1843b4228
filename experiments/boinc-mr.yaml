# The BOINC-MR paper's full size, as a modelled job: try it with --simulate.
# Stated: 50 nodes, 1 GB, 100 maps, two replicas. Derived: the server's upload rate and the size of
# the map output. Assumed: the volunteers' links, the number of reduces and the task times.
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
