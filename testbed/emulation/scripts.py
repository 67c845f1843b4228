"""Shell scripts that set up a Mininet host. They hold our numbers only, never a user's text."""

from mininet.node import Host

from testbed.errors import CannotEmulate


def up(*devices: str) -> list[str]:
    return [f"link set {device} up" for device in devices]


def neighbour(address: str, mac: str, device: str) -> list[str]:
    return [
        f"route replace {address}/32 dev {device}",
        f"neighbour replace {address} lladdr {mac} dev {device} nud permanent",
    ]


def ip(*commands: str) -> list[str]:
    return ["ip -batch - <<END", *commands, "END"]


def run(host: Host, script: list[str]) -> str:
    """Mininet's own `cmd` hides failures."""
    output, errors, status = host.pexec(["sh", "-ec", "\n".join(script)])
    if status:
        raise CannotEmulate(f"could not build the network: {errors.strip()}")
    return str(output)
