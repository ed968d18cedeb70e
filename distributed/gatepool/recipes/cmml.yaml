# Semi-supervised fusion, which also learns from the samples that have no label
base: early-fusion
model: {name: cmml, layers: 2}
train:
  batch: 16
  streams: {unlabelled: 2}
stages:
  - {epochs: 1, losses: modalities}
  - {}
tune:
  grace: 2  # The first rung ends the warm-up, before the fused head has trained.
