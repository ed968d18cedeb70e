# SGRAF: graph reasoning and attention filtration over vectors of similarity, averaged
base: scan
model: {name: sgraf, similarity_width: 64, dropout: 0.4}
train: {batch: 64}
stages:
  - {task: summed-retrieval}  # On a small set, the hardest negatives drive its sigmoids level even after a warm-up.
