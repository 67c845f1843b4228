from mininet.topo import Topo


class Star(Topo):
    def build(self, size):
        switch = self.addSwitch("s1")
        for number in range(size):
            self.addLink(self.addHost(f"h{number}", cpu=0.5), switch, bw=5, delay="2ms")


topos = {"star": Star}
