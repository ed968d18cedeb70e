# Low-rank fusion of the modalities' outer product, for classes or numeric targets
base: early-fusion
model: {name: lmf, width: 64, layers: 2}
tune:
  space:
    model.rank: choice(1, 4, 8, 16)
