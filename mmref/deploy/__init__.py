"""Exports, their runtimes, and the fast paths on a CPU and on CUDA."""
