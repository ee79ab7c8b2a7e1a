"""The NVIDIA driver, through pynvml. Everything here blocks, and may never return."""
