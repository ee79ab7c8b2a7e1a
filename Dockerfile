FROM python:3.13.7-slim-bookworm

COPY . /src
RUN pip install --no-cache-dir /src && rm -r /src

# NVIDIA's container runtime then mounts NVML, and not CUDA.
ENV NVIDIA_DRIVER_CAPABILITIES=utility
USER 65534:65534
EXPOSE 10930
ENTRYPOINT ["sglang-exporter"]
