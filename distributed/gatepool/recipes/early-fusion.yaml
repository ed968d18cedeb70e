# One vector a modality, concatenated or added before the classifier
model: {name: early-fusion, layers: 1, dropout: 0.1}
train: {epochs: 30, batch: 32, lr: 3e-3, warmup: 0.03}
tune:
  space:
    train.lr: loguniform(2e-4, 1e-2)
    model.width: choice(64, 128, 256, 512)
    model.pooled_dropout: uniform(0, 0.5)
    model.dropout: uniform(0, 0.5)
