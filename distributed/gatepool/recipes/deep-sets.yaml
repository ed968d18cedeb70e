# Deep multimodal sets: any elements of any modalities, and which modality decided
model: {name: deep-sets, encoder_width: 192, width: 256, dropout: 0.1}
train: {epochs: 30, batch: 16, lr: 2e-3, warmup: 0.03}
tune:
  space:
    train.lr: loguniform(2e-4, 1e-2)
    model.set_pooling: choice(max, min, sum, mean, attention)
    model.width: choice(64, 128, 256, 512)
    model.dropout: uniform(0, 0.5)
