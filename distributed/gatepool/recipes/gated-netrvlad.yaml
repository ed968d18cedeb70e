# Gated NetVLAD without centres: each cluster sums its frames
base: gated-netvlad
model: {pooling: netrvlad}
