"""Models that describe an image or a video in a sentence."""
