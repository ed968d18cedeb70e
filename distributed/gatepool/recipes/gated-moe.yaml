# Context gates around a mixture of experts, for one feature vector a video
model:
  pooling: mean
  feature_norm: joint
  hidden: null
train:
  epochs: 10
  batch: 128
  lr: 1e-3
  warmup: 0.03
  penalty: 1e-6
