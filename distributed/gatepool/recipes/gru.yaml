# Two GRU layers, whose last states go to a mixture of experts
model:
  encoder_width: 192
  pooling: gru
  width: 128
  hidden: null
  hidden_gate: false
  class_gate: false
train: {epochs: 30, batch: 16, lr: 3e-3, warmup: 0.03}
tune:
  space:
    train.lr: loguniform(3e-4, 1e-2)
    model.width: choice(64, 128, 256, 512)
    model.dropout: uniform(0, 0.5)
