name: release
seed: 1
timeout: 5min
cpu_scale: 0.25
topology:
  server: {delay: 0ms, jitter: 0ms, loss: 0%, up: 20Mbit/s, at: core}
  nodes:
  - {delay: 5ms, jitter: 0ms, loss: 0%, up: 10Mbit/s, at: core, name: home, count: 4, cores: 1, slots: 1, speed: 1.0, client: boinc-mr, nat: false}
  - {delay: 0ms, jitter: 0ms, loss: 0%, at: core, name: spare, cores: 1, slots: 1, speed: 2.0, client: boinc-mr, nat: false}
  links: []
workload:
  jobs:
  - job: wordcount
    files: []
    parameters: {}
    input: {generate: 1kB}
    encoding: utf-8
    maps: 2
    reduces: 1
    combine: true
    app_size: 0B
    memory: 64MB
    memory_limit: 628MB
    time_limit: 1min
    at: 0ms
  - job: wordcount
    files: []
    parameters: {}
    encoding: utf-8
    model:
      input: 0B
      map_output: 0B
      output: 1kB
      setup:
      - {time: 300ms, busy: 100%}
      map:
      - {time: 400ms, busy: 100%}
      spread: 5%
    maps: 1
    reduces: 0
    combine: true
    app_size: 0B
    memory: 64MB
    memory_limit: 628MB
    time_limit: 1min
    at: 200ms
  warm_up: 0
boinc:
  replicas: {map: 2, reduce: 2}
  quorum: 2
  deadline: 20s
  max_errors: 3
  max_replicas: 10
  buffer: 0
  poll: held
  transfers: server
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
faults:
- {kind: corrupt, node: home-1, optional: false, collude: false}
- {kind: kill, node: home-2, at: 100ms, for: 200ms, optional: false, disk: kept}
