# Captions from pooled frames and two LSTM layers; with source=, it first learns from captioned images
model: {name: pooled-lstm, pooling: mean, width: 256, word_width: 256, pooled_dropout: 0.2, dropout: 0.3}
input:
  text: {tokens: 22, captions: 5}
train: {epochs: 20, batch: 16, lr: 3e-3, clip: 10, warmup: 0.03}
stages:
  - {main: source, epochs: 8}
  - {}
tune:
  space:
    train.lr: loguniform(3e-4, 6e-3)
    model.width: choice(256, 512)
    model.pooled_dropout: uniform(0, 0.6)
    model.dropout: uniform(0, 0.6)
