# Build from a checkout of gatepool. Torch's wheels bring CUDA and NCCL, and the node brings the driver.
FROM python:3.11-slim

# Triton compiles a small C launcher for its kernels, and NCCL reaches InfiniBand through the verbs library.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*

# Where clusters mount the driver, and which of its libraries to ask for.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY kernels /source/kernels
COPY distributed /source/distributed
COPY launch /source/launch
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[gcs]'
