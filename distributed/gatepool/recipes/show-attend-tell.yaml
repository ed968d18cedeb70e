# Captions from an LSTM that attends to the regions or frames for each word
base: mean-pool-lstm
model: {name: show-attend-tell, coverage: 1}
train: {epochs: 12, lr: 2e-3}
