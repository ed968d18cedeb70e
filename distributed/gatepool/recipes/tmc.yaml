# Trusted multi-view classification: one label a sample, with its uncertainty
model: {name: tmc, annealing: 50}
train: {epochs: 60, batch: 64, lr: 5e-2, clip: null, penalty: 1e-5, penalised: "*"}
tune:
  space:
    train.lr: loguniform(1e-3, 2e-1)
    model.annealing: lograndint(10, 500)
