"""Media files in and out. Nothing here imports torch, so worker processes start quickly."""
