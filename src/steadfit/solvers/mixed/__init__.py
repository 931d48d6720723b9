"""Linear mixed models from cross-products.

With random effects b = Λu, where u is white noise, the fit requires one sparse factorization of

    M = [ZΛ X y]' W [ZΛ X y] + diag(I, 0, 0)

(Henderson's equations, bordered by the response). `linalg.sparse_pattern` finds the nonzeros of M
and its factor, `rows` passes over the data, `likelihood` factors M, `merging` shrinks it,
`optimize` chooses Λ, and `solve` is the entry point. Nested and crossed groups differ only in
their pattern.
"""
