# Any Debian image with Python 3.11 or newer, venv and pip will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# `cpu`, or a CUDA build such as `cu130`. Left empty, pip's own index chooses.
ARG TORCH_BUILD=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/gradfit/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN python3 -m venv /opt/gradfit \
 && pip install --constraint constraints.txt \
      ${TORCH_BUILD:+--extra-index-url https://download.pytorch.org/whl/$TORCH_BUILD} torch
COPY pyproject.toml README.md ./
COPY migrations migrations
COPY models models
COPY service service
RUN pip install --constraint constraints.txt '.[onnx,s3]'

FROM ${BASE_IMAGE}
# For labels in PNG plots: Noto has most scripts, and Micro Hei has Chinese, Japanese and Korean.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends fonts-noto-core fonts-wqy-microhei \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --create-home gradfit && install -d -o gradfit -m 700 /data
COPY --from=build /opt/gradfit /opt/gradfit
ENV PATH=/opt/gradfit/bin:$PATH GRADFIT_DATA_DIR=/data GRADFIT_HOST=0.0.0.0
USER gradfit
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD python -c "import httpx; httpx.get('http://127.0.0.1:${GRADFIT_PORT:-8000}/health/ready', trust_env=False).raise_for_status()"
ENTRYPOINT ["gradfit"]
CMD ["serve"]
