# Gated NetFV at the size and schedule published for YouTube-8M
base: gated-netvlad-yt8m
model: {pooling: netfv, clusters: [128, 64]}
