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
