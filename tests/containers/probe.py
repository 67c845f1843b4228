"""Measures TCP goodput. `probe.py WARM_UP` receives and prints bit/s; with an ADDRESS it sends."""

import socket
import sys
import time
from contextlib import suppress

PORT, WARM_UP, SPAN = 5001, float(sys.argv[1]), 3.0
SO_MEMINFO = 55  # its first number is the memory of what has arrived and is not yet read

if len(sys.argv) > 2:
    with socket.create_connection((sys.argv[2], PORT)) as sender, suppress(OSError):
        while True:
            sender.sendall(bytes(65536))
else:
    with socket.create_server(("", PORT)) as listener:
        print("listening", flush=True)
        with listener.accept()[0] as receiver:
            start, total, marks = time.monotonic(), 0, []
            while (elapsed := time.monotonic() - start) < WARM_UP + SPAN:
                # What waits behind a lost packet would count later than it came.
                if elapsed > WARM_UP and not receiver.getsockopt(socket.SOL_SOCKET, SO_MEMINFO):
                    marks.append((elapsed, total))
                total += len(receiver.recv(1 << 20))
    (first, before), (last, after) = marks[0], marks[-1]
    print(8 * (after - before) / (last - first))
