# The word count of the GreenMap paper's Figure 2, on one server. Stated: 2.5 s of set-up near peak
# current, a pause as long, a 70 s map that starts at peak and goes on near 4.8 A, and a reduce that
# starts at peak, copies for 4 s and then swings. The other lengths are assumed.
name: greenmap-profile
topology:
  # A peak of 5.5 A from one task means that it can fill the machine: one core, as it were.
  nodes: [{name: server-1}]
workload:
  maps: 1
  reduces: 1
  model:
    setup: [2.5s, {time: 2.5s, busy: 0%}]
    map: [2s, {time: 68s, busy: 50%}]
    reduce: [2s, {time: 4s, busy: 0%}, 3s, {time: 2s, busy: 0%}, 3s, {time: 2s, busy: 0%}, 3s]
    cleanup: 2.5s
    spread: 0%
boinc: {replicas: 1}
power: {stack_size: 1}
