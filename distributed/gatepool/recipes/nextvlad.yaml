# NeXtVLAD: grouped NetVLAD with attention, a squeezed gate and a logistic head
base: gated-netvlad
model:
  pooling: nextvlad
  groups: [8, 4]
  pooled_dropout: 0.2
  hidden_norm: true
  gate_reduction: 8
  experts: 0
  class_gate: false
