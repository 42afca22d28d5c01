"""Plan, then run, then report: the path that the commands and Python callers share."""
