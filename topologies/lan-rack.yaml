# Four two-core servers on a gigabit switch, as in the GreenMap paper: one series stack.
server: {up: 1Gbit/s, down: 1Gbit/s}
nodes:
  - {name: rack, count: 4, cores: 2, up: 1Gbit/s, down: 1Gbit/s}
