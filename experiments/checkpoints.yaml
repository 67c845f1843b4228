# Ten-hour tasks on volunteers that come and go. Try it with --simulate.
topology:
  nodes:
    - name: home
      count: 20
      availability: {up: {exponential: {mean: 2h}}, down: {exponential: {mean: 1h}}}
workload: {maps: 20, reduces: 0, model: {map: 10h, checkpoint: 10min}}
boinc: {replicas: 1, deadline: 100d}
