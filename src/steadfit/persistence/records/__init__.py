"""The records of the saved-model format, and their explicit mapping to and from predictors.

Every key and tag here is part of a released format. None is derived from a class or a field, so
the internals can be renamed freely. `model-v1.schema.json` has the structure, and a decoder
checks what a schema cannot express, such as matching shapes.
"""
