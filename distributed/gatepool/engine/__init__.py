"""The one trainer, and what it leaves on disk."""
