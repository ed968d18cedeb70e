# Gated Fisher vectors: each cluster's first and second moments
base: gated-netvlad
model: {pooling: netfv, clusters: 16}
