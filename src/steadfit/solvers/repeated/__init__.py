"""Linear models whose errors are correlated within blocks, such as the visits of a subject.

The covariance of the response is

    V = diag(V₁, …, Vₙ) + Z G Z'

Each block Vᵢ is a sum of `components`: a residual `structure`, and the random terms that are
nested in the blocks. Z holds the remaining, *shared* random terms, as dense columns beside X.
`problem` pads the blocks to one size and finds those with equal covariance, which share one
factorization. `likelihood` and `information` give the deviance and its derivatives, and `solve` is
the entry point. `sensitivity` and `prediction` work on a solution.
"""
