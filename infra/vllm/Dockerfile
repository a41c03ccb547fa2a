# vLLM's own image, with lorakiln's plugin. From the repository's root:
# docker build --platform linux/amd64 -f infra/vllm/Dockerfile -t IMAGE-vllm .
FROM vllm/vllm-openai:v0.35.0

WORKDIR /opt/lorakiln
COPY pyproject.toml LICENSE README.md infra/vllm/requirements.txt ./
COPY lorakiln lorakiln
RUN python3 -m pip install --no-cache-dir --requirement requirements.txt \
    && python3 -m pip install --no-cache-dir --no-deps . \
    && python3 -c "import lorakiln.fleet.copies, lorakiln.objects.bucket"
