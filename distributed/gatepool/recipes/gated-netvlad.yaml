# Gated NetVLAD, sized for thousands of samples: raw video and sound, or stored features
model:
  encoder_width: 192
  clusters: 32
  hidden: 512
train:
  epochs: 30
  batch: 16
  lr: 1e-3
  warmup: 0.03
tune:
  space:
    train.lr: loguniform(2e-4, 5e-3)
    train.weight_decay: choice(0, 0.05, 0.5)
    model.clusters: choice([8], [16], [32], [64])
    model.pooled_dropout: uniform(0, 0.5)
