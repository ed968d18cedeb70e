"""`gatepool launch`: one command on many processes, wherever they run."""
