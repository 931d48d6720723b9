"""The views of fits. A model's declaration names the class that presents it."""
