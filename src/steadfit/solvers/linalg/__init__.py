"""Matrix storage, factorizations and vector kernels. Nothing here depends on a model's solver."""
