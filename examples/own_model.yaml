# The model in own_model.py, and what to search
model:
  name: own_model:AttentionPooling
  options: {hidden: 128}
train: {epochs: 10, batch: 16, lr: 3e-3}
tune:
  space:
    train.lr: loguniform(3e-4, 1e-2)
    model.options.hidden: choice(64, 128, 256)
