"""Sources to shards, and shards to batches."""
