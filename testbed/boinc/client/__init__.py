"""The BOINC-MR client."""
