# VSE++: one vector for an item and one for a caption, trained on the hardest negatives
model: {name: vsepp, width: 512, pooled_dropout: 0.2, word_dropout: 0.3}
train: {epochs: 12, batch: 128, lr: 2e-3, clip: 2, warmup: 0.03}
stages:
  - {task: summed-retrieval, epochs: 1, schedule: constant}
  - {}
tune:
  space:
    train.lr: loguniform(2e-4, 3e-3)
    model.width: choice(256, 512, 1024)
    model.pooled_dropout: uniform(0, 0.5)
    model.word_dropout: uniform(0, 0.5)
