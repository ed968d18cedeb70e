"""ViLBERT (Lu et al., 2019): a stream for words and one for regions, which read each other."""
