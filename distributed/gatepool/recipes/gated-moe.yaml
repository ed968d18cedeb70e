# Context gates around a mixture of experts, for one feature vector a video
model:
  pooling: mean
  feature_norm: joint
  hidden: 1024
  dropout: 0.5
train:
  epochs: 6
  batch: 128
  lr: 1e-3
  warmup: 0.03
