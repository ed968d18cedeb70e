# A re-creation of the factor-graph captioner: a classifier for each label column, pair statistics and a template
model: {name: fgm, pooling: mean, pooled_dropout: 0.1}
train: {epochs: 30, batch: 16, lr: 3e-3, warmup: 0.03}
tune:
  space:
    train.lr: loguniform(3e-4, 1e-2)
    model.pooled_dropout: uniform(0, 0.6)
