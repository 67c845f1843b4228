# University machines around the world, as in the BOINC-MR paper: a server that sends 10 Mbit/s
# (derived from its Figure 4) and one node five times slower (its Figure 6). The rest is assumed.
server: {up: 10Mbit/s, down: 100Mbit/s, delay: 5ms}
nodes:
  - {name: europe, count: 5, up: 10Mbit/s, down: 50Mbit/s, delay: 15ms, jitter: 1ms}
  - {name: america, count: 4, up: 10Mbit/s, down: 50Mbit/s, delay: 50ms, jitter: 2ms}
  - {name: asia, count: 2, up: 10Mbit/s, down: 20Mbit/s, delay: 110ms, jitter: 5ms, loss: 0.05%}
  - {name: slow, speed: 0.2, up: 2Mbit/s, down: 2Mbit/s, delay: 40ms, jitter: 2ms}
