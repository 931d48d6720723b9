"""The null distribution of the trend statistic of reduced monotonic regression.

Each replicate partitions the rows into blocks (`blocks`), samples the block means (`shuffle`,
`approximate_permutation`, or Gaussian errors), and runs backward elimination (`statistic`).
`replicates` runs them. `calibration` prepares them for one fit, allowing for overdispersion, for a
variance that changes with x (`spread`) and for covariates (`confounding`).
"""
