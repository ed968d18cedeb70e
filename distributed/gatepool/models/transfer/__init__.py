"""Classifiers for video that learn their classes from images."""
