# A word count on eight volunteers at home. Reducers fetch map outputs from each other.
name: demo
timeout: 5min
cpu_scale: 0.2
topology: home-broadband
workload:
  job: wordcount
  input: {generate: 8MB}
  maps: 16
  reduces: 4
  combine: false
boinc:
  replicas: {map: 2, reduce: 2}
  quorum: 2
  transfers: peers
