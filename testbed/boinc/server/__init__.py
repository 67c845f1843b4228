"""The BOINC-MR server. `server.py` tells how its parts fit together."""
