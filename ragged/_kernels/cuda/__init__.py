"""The tuned forms for an NVIDIA GPU: the CUDA in `csrc/`, and the loader of its library."""
