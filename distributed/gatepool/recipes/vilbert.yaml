# A small ViLBERT: pretrained on masked words, masked regions and alignment, then fine-tuned for retrieval
model:
  name: vilbert
  encoders: {caption: google/bert_uncased_L-2_H-128_A-2}
  finetune: true
  width: 128
  layers: 1
  dropout: 0.1
input:
  text: {tokens: 36}
validation_subset: 100  # Every pair takes a pass through both streams.
train: {epochs: 6, batch: 32, lr: 1e-3, pretrained_lr: 0.3, weight_decay: 0.01, warmup: 0.1}
stages:
  - {task: pretraining, epochs: 3}
  - {}
tune:
  grace: 4  # Pretraining has a metric of its own.
  space:
    train.lr: loguniform(1e-4, 2e-3)
    model.dropout: uniform(0, 0.3)
