"""A sample as a set of elements, from any modalities and in any numbers (Reiter et al., 2020)."""
