# SCAN: each word attends to the regions, and their cosines are averaged
base: vsepp
model: {name: scan, width: 256}
train: {epochs: 8}
tune:
  space:
    model.sharpness: uniform(3, 15)
