"""The comparison of groups of rows, such as the sites of a trial, by their residuals."""
