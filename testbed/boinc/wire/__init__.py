"""BOINC's real protocol, XML over HTTP, with `<mapreduce>` added. See docs/boinc-mr.md."""
