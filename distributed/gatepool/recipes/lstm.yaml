# Two LSTM layers, whose last states go to a mixture of experts
base: gru
model: {pooling: lstm}
