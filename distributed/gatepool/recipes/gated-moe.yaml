# Context gates around a mixture of experts, for one feature vector a video
model:
  pooling: mean
  feature_norm: separate
  pooled_dropout: 0.3
  hidden: 1024
  dropout: 0.5
train:
  epochs: 12
  batch: 256
  lr: 3e-3
  weight_decay: 1
  warmup: 0.03
