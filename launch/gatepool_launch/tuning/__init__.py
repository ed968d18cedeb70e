"""`gatepool tune`: a search whose trials are ordinary runs, placed and stopped by Ray Tune."""
