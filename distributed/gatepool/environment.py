"""Environment variables that pass from a launcher to the ranks, beside torchrun's own."""

STORE_VARIABLE = "GATEPOOL_STORE"
"""A file at which the ranks of one machine meet, in place of a TCP store."""
