"""`gatepool doctor`: what this machine or cluster can do, and how to mend what it cannot."""
