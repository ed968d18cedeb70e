"""`gatepool bench`: throughput on this machine, with synthetic data or the user's own."""
