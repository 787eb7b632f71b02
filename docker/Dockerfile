# Tiercel on NVIDIA's image, which brings CUDA, cuDF, TensorFlow, Horovod and Merlin. Build it with `make docker`.
FROM nvcr.io/nvidia/merlin/merlin-tensorflow:23.12

# Extras to install, with commas between them.
ARG EXTRAS="serve"

WORKDIR /opt/tiercel
COPY pyproject.toml LICENSE ./
COPY pipeline pipeline
COPY docker/install.py docker/
RUN PIP_NO_CACHE_DIR=1 python docker/install.py "${EXTRAS}"

WORKDIR /workspace
CMD ["tiercel", "--help"]
