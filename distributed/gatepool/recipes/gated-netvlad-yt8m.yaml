# Gated NetVLAD at the size and schedule that won the 2017 YouTube-8M challenge
input:
  features: {frames: 300, resample: true}
model:
  feature_norm: joint
  clusters: [256, 128]
  hidden: 1024
  experts: 2
  init: published
  norm_momentum: 0.001
train:
  epochs: 5  # The authors' best checkpoint, at 300,000 steps, had seen about this many.
  batch: 80
  lr: 2e-4
  schedule: staircase
  decay: 0.8
  decay_samples: 4_000_000
  clip: 1.0
  penalty: 1e-6
  validate_every: 50_000
  checkpoint_every: 10_000
  log_every: 100
eval_batch: 256
tune:
  space:
    train.lr: loguniform(5e-5, 3e-3)
    train.decay: uniform(0.5, 0.95)
    train.penalty: loguniform(1e-8, 1e-5)
    model.pooled_dropout: uniform(0, 0.5)
