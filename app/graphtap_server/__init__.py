"""The graphtap server: FastAPI routes over the kernels."""
