# Gated NetVLAD, sized for thousands of samples: raw video and sound, or stored features
model:
  clusters: 32
  hidden: 512
train:
  epochs: 30
  batch: 32
  lr: 1e-3
  warmup: 0.03
  penalty: 1e-6
