# A soft bag of learned words, with the class gate
base: gated-netvlad
model: {pooling: soft-dbow, clusters: 512, hidden_gate: false}
train: {lr: 3e-3}
tune:
  space:
    model.clusters: choice([256], [512], [1024], [2048])
