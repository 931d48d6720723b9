"""One module for each model, named after its fitter, that defines `DECLARATION`."""
