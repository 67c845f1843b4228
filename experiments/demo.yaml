# A word count on eight volunteers at home. Reducers fetch map outputs from each other.
name: demo
timeout: 5min
cpu_scale: 0.2
topology: home-broadband
workload:
  job: wordcount
  input: {generate: 4MB}
  maps: 8
  reduces: 2
  combine: false
boinc:
  replicas: {map: 2, reduce: 2}
  quorum: 2
  transfers: peers
# In one stack, the loss does not depend on which of these equal nodes happen to reduce.
power: {stack_size: 8}
