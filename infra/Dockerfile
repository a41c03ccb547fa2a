# From the repository's root: docker build --platform linux/amd64 -f infra/Dockerfile -t IMAGE .
# CUDA comes in the wheels of torch, vLLM and FAISS, so the host needs only a driver for CUDA 13.
FROM python:3.11.14-slim-bookworm@sha256:65a93d69fa75478d554f4ad27c85c1e69fa184956261b4301ebaf6dbb0a3543d

# Triton compiles with gcc and torch.compile with g++, for training and for vLLM. Ray's launcher
# uses ssh and rsync, and KubeRay's probes use wget.
# Debian withdraws a version once it has a fix, so these can't be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# NVIDIA's runtime, as Ray's launcher uses it, gives a container only the GPUs that this names.
# So a pod that asks for no GPU must set it to `void`, or it sees all of its node's.
# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /opt/lorakiln

# No virtual environment: Ray runs commands in login shells, which reset PATH.
# faiss-cpu and faiss-gpu install the same files, so only the second is installed.
# Of two pins for one package, the first file's is kept.
COPY pyproject.toml constraints.txt infra/constraints-gpu.txt ./
RUN python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['vllm'], 'boto3', sep='\n')" \
        > requirements.txt \
    && sed -i 's/^faiss-cpu.*/faiss-gpu/' requirements.txt \
    && awk -F == '!pinned[$1]++' constraints-gpu.txt constraints.txt > pins.txt \
    && pip install --constraint pins.txt --requirement requirements.txt

COPY LICENSE README.md ./
COPY lorakiln lorakiln
RUN pip install --no-deps . \
    && python -c "import faiss; faiss.StandardGpuResources" \
    && python -c "import vllm" \
    && lorakiln --help > /dev/null
COPY infra/aws/refresh_on_events.py ./
COPY --chmod=755 infra/retry.sh /usr/local/bin/lorakiln-retry

# Ray's launcher mounts the token as the host's first user, which is 1000.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray
USER 1000
WORKDIR /home/ray

# With statistics off, Ray still sends one report, and without that file it asks each cloud's
# metadata address where it runs.
RUN mkdir .ray && echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    HF_HUB_DISABLE_TELEMETRY=1
CMD ["lorakiln", "--help"]
