# A soft bag of words whose counts are gated by each word's best match
base: soft-dbow
model: {pooling: gated-dbof}
