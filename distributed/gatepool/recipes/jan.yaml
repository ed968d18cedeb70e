# JAN: the images' classifier, with the videos' frames drawn to the same joint distribution
base: source-only
stages:
  - {main: source, task: joint-adaptation, streams: {target: 1}}
