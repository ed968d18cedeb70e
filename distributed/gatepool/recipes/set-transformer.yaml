# A transformer within each modality, and another across them
base: deep-sets
model: {name: hierarchical-transformer, width: 128, layers: 1, set_pooling: mean}
train: {lr: 1e-3}
