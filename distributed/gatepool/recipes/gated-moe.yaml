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
tune:
  grace: 2  # The first rung shows only how fast a trial starts.
  space:
    train.lr: loguniform(1e-3, 1e-2)
    train.weight_decay: loguniform(0.3, 5)
    model.pooled_dropout: uniform(0.1, 0.6)
    model.dropout: uniform(0.1, 0.8)
    model.hidden: choice(512, 1024, 2048)
    model.class_gate: choice(true, false)
