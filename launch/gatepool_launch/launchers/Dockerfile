# Build from a checkout of gatepool. Torch's wheels bring CUDA and NCCL, and the node brings the driver.
FROM python:3.11-slim

# Triton compiles a small C launcher for its kernels.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY kernels /source/kernels
COPY distributed /source/distributed
COPY launch /source/launch
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[gcs]'
