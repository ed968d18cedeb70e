# gated-netvlad-yt8m for 4 nodes of 8 GPUs, with warm-up
base: gated-netvlad-yt8m
model:
  norm_momentum: 0.03  # The running statistics then span as many samples as published.
train:
  batch: 2560  # 80 a GPU.
  lr: 1.1e-3  # Adam's rate grows with the square root of the batch.
  warmup: 0.05
  validate_every: null
  checkpoint_every: 1000
  log_every: 20
