# ViLBERT at its published size, under ZeRO-3
base: vilbert
model:
  encoders: {caption: google-bert/bert-base-uncased}
  width: 1024
  layers: 6
  heads: 8
train: {epochs: 10, batch: 512, lr: 1e-4, pretrained_lr: 0.1, zero: 3}
stages:
  - {task: pretraining}
  - {epochs: 20, batch: 128, lr: 2e-5, pretrained_lr: 1}
