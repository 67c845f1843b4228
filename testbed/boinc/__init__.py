"""BOINC-MR: the server and the client, written once against the interfaces in `world`."""
