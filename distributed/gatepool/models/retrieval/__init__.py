"""Models that score how well a caption fits an item: an image's regions or grid, or a video's frames."""
