"""The command line: each command parses, calls and prints. Heavy imports wait until it runs."""
