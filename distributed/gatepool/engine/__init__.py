"""The one trainer, and what it leaves on disk."""

import os

import torch

# DeepSpeed reads this as it is imported. Left to guess, it may choose another device than torch, and warns.
os.environ["DS_ACCELERATOR"] = "cuda" if torch.cuda.is_available() else "cpu"
