"""Every threshold of the adaptive rule, with its source.

"Tuned" means chosen on `simulations/verdict.py --tuning`, whose scenarios the published error rates
do not use. Other modules read these as `thresholds.NAME`, so that a test can replace one.
"""

# The reference fit.

# Units beyond this many SDs stay out of the reference fit: the usual cut of reweighted estimators.
TRIM_LIMIT = 3.0

# The tail test.

# Each of j flagged units among n needs a normal p-value below this times j / n (Simes, 1986).
CANDIDATE_FDR = 0.02
# A count or a rounded value is flagged only if its whole interval is this many SDs out. Tuned.
MIN_CERTAIN_SCORE = 2.7
# In a Cox model, a milder member of a flagged cluster must itself be significant at 5%.
MIN_CLUSTER_SCORE = 1.96
# The Bayes factor that flags, up to SMALL_SAMPLE_SIZE units. Tuned for 85% recall of a 6 SD row.
SMALL_SAMPLE_BAYES_FACTOR = 2.0
# The Bayes factor from LARGE_SAMPLE_SIZE units. Tuned for under 5% false alarms with t(5) errors.
LARGE_SAMPLE_BAYES_FACTOR = 7.0
SMALL_SAMPLE_SIZE = 200
LARGE_SAMPLE_SIZE = 2_000
# The prior of a tail's t degrees of freedom. Half of it is on shapes near the Gaussian. Tuned.
TAIL_DF_PRIOR = {
    1.5: 0.01,
    2.0: 0.02,
    3.0: 0.05,
    4.0: 0.10,
    6.0: 0.12,
    9.0: 0.12,
    14.0: 0.10,
    25.0: 0.08,
    1e6: 0.40,
}
# The prior probability that the two tails have one shape and scale: even odds.
SYMMETRY_PRIOR = 0.5
# A tail's shape is estimated from this many values below the candidates, or 6 sqrt(count). Tuned.
MIN_TAIL_SIZE = 150
# If the normal rule flags this share of the same units, its boundary stands, as published for the
# loyalty card data (Atkinson and Riani, 2006).
MIN_SHARED_BOUNDARY_SHARE = 0.85

# The antimode test.

# The standard errors by which the density must rise again. A flat density, which is the worst
# unimodal case, exceeds this in about 1% of data sets.
MIN_ANTIMODE_SCORE = 3.7

# The variance trend.

# The level at which the spread is tested against all predictors together, by Bonferroni's bound.
VARIANCE_TREND_LEVEL = 0.01
# The level at which each side of the fit must show a trend, for suspects to count in it. Both
# together then have about the level above.
TWO_SIDED_TREND_LEVEL = 0.05
# Such a trend must change the SD by this ratio, or the search would not have hidden it. Tuned.
STEEP_SD_RATIO = 2.5
# Residuals beyond this many local SDs are left out of the trend, so that outliers make none. Tuned.
VARIANCE_TRIM_LIMIT = 3.0
# A trend that changes the SD by less than the first ratio is ignored; from the second it is applied
# in full. Tuned on the Ames sales, whose faulty rows lie where two mild trends meet.
IGNORED_SD_RATIO = 1.4
APPLIED_SD_RATIO = 2.2

# Covariate errors.

# The level at which remote rows are tested against the fit of the others: the rule's nominal 1%.
REMOTE_LEVEL = 0.01
# Once remote rows are known to contradict the fit, one is kept only above this p-value. Tuned.
REMOTE_AGREEMENT_LEVEL = 0.05
# If over this share of equally remote rows contradict the fit, the others share their verdict
# unless their residuals rule it out: a majority.
MIN_ERROR_CLUSTER_SHARE = 0.5
# More of the rows than this are part of the design, not remote: the share of a masked cluster.
MAX_REMOTE_SHARE = 0.22

# Remarks that flag nothing.

# The level at which the summary calls errors heavy-tailed or skewed, or an effect nonlinear.
DESCRIPTION_LEVEL = 0.001
# The envelope whose crossing near half of the data signals a second population (as in FSDA).
SECOND_POPULATION_PROBABILITY = 0.99999

# The conclusion.

# Significance is judged at the conventional level.
SIGNIFICANCE_LEVEL = 0.05
# An estimate changes in size if it moves by this share of the larger of its two values...
MIN_RELATIVE_CHANGE = 0.2
# ...and by this many standard errors, Belsley, Kuh and Welsch's (1980) limit for DFBETAS.
MIN_STANDARDIZED_CHANGE = 1.0
