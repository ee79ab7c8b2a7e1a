# Gives the exporter the GPUs. Needs the NVIDIA Container Toolkit.
services:
  exporter:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, utility]
