# SCAN at the size and schedule published for Flickr30k
model: {name: scan, width: 1024}
input:
  text: {min_count: 4}
train: {epochs: 15, batch: 128, lr: 2e-4, schedule: constant, clip: 2}
stages:
  - {}
  - {lr: 2e-5}
tune:
  space:
    train.lr: loguniform(5e-5, 1e-3)
    model.sharpness: uniform(3, 15)
