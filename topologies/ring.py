"""A Mininet custom topology: switches in a ring, with a host on each."""

from mininet.topo import Topo


class Ring(Topo):
    def build(self, size=4):
        switches = [self.addSwitch(f"s{n}") for n in range(1, size + 1)]
        for n, switch in enumerate(switches):
            self.addLink(self.addHost(f"h{n + 1}"), switch, bw=50, delay="1ms")
            self.addLink(switch, switches[n - 1], bw=20, delay="5ms")


topos = {"ring": Ring}
