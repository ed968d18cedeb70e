# A classifier of the source= images, applied to the videos' frames with no adaptation
model: {name: jan, width: 256, dropout: 0.5}
train: {epochs: 20, batch: 36, lr: 5e-4, weight_decay: 0.05, warmup: 0.03}
stages:
  - {main: source}
tune:
  space:
    train.lr: loguniform(1e-4, 3e-3)
    model.dropout: uniform(0, 0.6)
