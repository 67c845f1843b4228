# A campus and a town, whose volunteers share a bottleneck and accept no connections.
server: {at: campus, up: 100Mbit/s}
nodes:
  - {name: lab, count: 4, at: campus, up: 100Mbit/s, down: 100Mbit/s}
  - {name: home, count: 4, at: town, up: 10Mbit/s, down: 50Mbit/s, delay: 5ms, nat: true}
links:
  - {between: [campus, town], rate: 20Mbit/s, delay: 10ms}
