"""The self-contained HTML page of `riskmc report`."""
