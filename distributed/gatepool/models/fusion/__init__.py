"""Models that fuse one vector from each modality. A sequence is averaged, and an absent modality is masked."""
