# A classifier for each modality, with their logits averaged
base: early-fusion
model: {name: late-fusion}
