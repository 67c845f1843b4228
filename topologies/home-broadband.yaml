# Volunteers at home, who can receive much more than they can send. The figures are illustrative.
server: {up: 20Mbit/s, down: 100Mbit/s, delay: 2ms}
nodes:
  - {name: home, count: 8, up: 10Mbit/s, down: 50Mbit/s, delay: 15ms, jitter: 1ms}
