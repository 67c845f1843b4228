# A campus, and a town behind one shared link.
server: {at: campus, up: 20Mbit/s}
nodes:
  - {name: lab, count: 2, at: campus, speed: 2}
  - {name: home, count: 3, at: town, up: 5Mbit/s, down: 20Mbit/s, delay: 10ms}
links:
  - {between: [campus, town], rate: 10Mbit/s, delay: 5ms}
