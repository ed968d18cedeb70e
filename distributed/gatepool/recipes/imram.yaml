# IMRAM: SCAN's attention three times, with a gated memory between the rounds
base: scan
model: {name: imram}
train: {batch: 64}
