# An image for a cluster's nodes. NOT BUILT YET: it has been checked only against the project's files.
#   docker build --file examples/clusters/Dockerfile --tag symnets .
# A search brings its own code, so the image needs rebuilding only when the dependencies change.
# Ray needs the same minor version of Python on every node and on the machine that joins them.
FROM python:3.14-slim

# Triton compiles a launcher with gcc. KubeRay probes a node's health with wget. `ray up` copies
# files with rsync, and its head starts the other nodes over ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc git libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# Named one by one, so that no `.env` file or data can get in.
WORKDIR /opt/symnets
COPY pyproject.toml constraints.txt README.md LICENSE dvc.yaml params.yaml ./
COPY examples/e2cnn_model.py examples/
COPY symnets symnets
COPY lightning_modules lightning_modules
COPY pipeline pipeline
RUN pip install --no-cache-dir --constraint constraints.txt '.[s3]' boto3

# Without the first two, NVIDIA's container runtime shows no GPU. The host's driver must be 580 or later.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /work
