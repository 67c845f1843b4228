name: demo
seed: 1
timeout: 5min
cpu_scale: 0.2
topology:
  server: {delay: 2ms, jitter: 0ms, loss: 0%, up: 20Mbit/s, down: 100Mbit/s, at: core}
  nodes:
  - {delay: 15ms, jitter: 1ms, loss: 0%, up: 10Mbit/s, down: 50Mbit/s, at: core, name: home, count: 8, cores: 1, slots: 1, speed: 1.0, client: boinc-mr, nat: false}
  links: []
workload:
  job: wordcount
  files: []
  parameters: {}
  input: {generate: 1kB}
  encoding: utf-8
  maps: 1
  reduces: 4
  combine: false
  app_size: 0B
  memory: 64MB
  memory_limit: 628MB
  time_limit: 1min
boinc:
  replicas: {map: 2, reduce: 2}
  quorum: 2
  deadline: 1h
  max_errors: 3
  max_replicas: 10
  buffer: 0
  poll: held
  transfers: peers
  parallel_downloads: 4
  peer_failures: 3
  hosting_timeout: 24h
scheduler: {name: fifo}
power:
  stack_size: 4
  voltage: 12V
  conventional_efficiency: 85%
  stack_efficiency: 95%
  curve:
  - [0.0, 2.8A]
  - [0.5, 4.8A]
  - [1.0, 5.5A]
  window: 1s
faults: []
