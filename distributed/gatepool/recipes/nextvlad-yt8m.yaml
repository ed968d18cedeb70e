# NeXtVLAD at the size and schedule published for YouTube-8M
base: gated-netvlad-yt8m
input:
  features: {resample: false}
model:
  feature_norm: none
  pooling: nextvlad
  clusters: [128, 64]
  groups: [8, 4]
  pooled_dropout: 0.5
  hidden: 2048
  hidden_norm: true
  gate_reduction: 8
  experts: 0
  class_gate: false
train:
  batch: 160
  decay_samples: 2_000_000
  penalty: 1e-5
  validate_every: 25_000
