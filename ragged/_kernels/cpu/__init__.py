"""The tuned forms for a CPU: the C++ in `csrc/`, and the loader of its compiled library."""
