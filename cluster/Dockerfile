# One image for every node. From the repository's root:
#   docker build --platform linux/amd64 --file cluster/Dockerfile --tag IMAGE .
# PyTorch's wheels bring CUDA with them, so a GPU node needs only NVIDIA's driver.
FROM python:3.11-slim-bookworm
# GKE mounts the driver's libraries here, and leaves it to the image to look for them.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# Ray's launcher reaches workers with ssh and rsync, KubeRay probes with wget, and torch.compile calls g++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/lipray
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY platform platform
# The constraints pin Ray and all else. boto3 is for the autoscaler and for secrets on AWS.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3

# On EC2 the launcher mounts Ray's token as the host's first user, whose id this is too. Kubernetes may pick
# any other id, in group 0; with HOME set, that one finds the same files.
RUN useradd --uid 1000 --gid 0 --create-home lipray
ENV HOME=/home/lipray
USER 1000

# Nodes then need no package index.
RUN python -c "from lipray.vision import FaceModels; FaceModels.load()"
# Without this file, Ray's head asks three clouds' metadata hosts where it is. The launcher brings its own.
RUN echo '{}' > ~/ray_bootstrap_config.yaml && mkdir ~/.ray && chmod -R g=u ~

COPY jobs jobs
