# AoANet: gated attention in a refiner and a decoder, then self-critical training
base: show-attend-tell
model: {name: aoanet, layers: 1, coverage: 0, label_smoothing: 0.2, scheduled_sampling: 0.01, word_dropout: 0.3}
decode: {beam: 2}
stages:
  - {main: source, epochs: 8}
  - {}
  - {task: self-critical, epochs: 4, lr: 2e-4}
