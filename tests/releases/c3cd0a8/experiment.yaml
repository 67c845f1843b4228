name: release
timeout: 5min
topology:
  server: {up: 20Mbit/s}
  nodes:
    - {name: home, count: 4, up: 10Mbit/s, delay: 5ms}
    - {name: spare, speed: 2}
workload:
  jobs:
    - {job: wordcount, input: {generate: 1kB}, maps: 2, reduces: 1}
    - {at: 200ms, maps: 1, model: {setup: 300ms, map: 400ms, output: 1kB}}
boinc: {deadline: 20s}
faults:
  - {kind: corrupt, node: home-1}
  - {kind: kill, node: home-2, at: 100ms, for: 200ms}
