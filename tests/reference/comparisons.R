# Rscript tests/reference/comparisons.R writes comparisons.json, with emmeans, multcomp and mvtnorm.
suppressMessages({library(emmeans); library(multcomp); library(survival); library(jsonlite)})
set.seed(23)
n <- 150
data <- data.frame(
  arm = sample(c("p", "q", "r", "s"), n, TRUE, c(3, 2, 2, 3)),
  visit = sample(c("u", "v"), n, TRUE, c(2, 1)),
  region = sample(c("east", "north", "west"), n, TRUE, c(4, 2, 1)),
  w = round(runif(n, 0.5, 3), 2), stringsAsFactors = TRUE
)
data$x <- round(rnorm(n) + 0.6 * as.numeric(data$arm), 2)
eta <- 0.25 * as.numeric(data$arm) + 0.5 * data$x - 1.4
data$y <- round(eta + rnorm(n) / sqrt(data$w), 3)
data$event <- rbinom(n, 1, plogis(eta))
data$time <- round(rexp(n, exp(eta)), 4)

integrator <- GenzBretz(maxpts = 3e6, abseps = 3e-6)
record_dunnett <- function(fit, alternative) {
  test <- glht(fit, mcp(arm = "Dunnett"), alternative = alternative)
  list(estimate = coef(test), se = sqrt(diag(vcov(test))),
       p = c(summary(test, test = adjusted(algorithm = integrator))$test$pvalues))
}
additive <- lm(y ~ arm + region + x, data, weights = w)
crossed <- lm(y ~ arm * visit + arm * region + x, data, weights = w)
logistic <- glm(event ~ arm + x, binomial, data)
by_visit <- emmeans(crossed, ~ arm | visit, weights = "proportional")
sides <- c(`two-sided` = "two.sided", less = "less", greater = "greater")

# Correlation matrices that are far from having one factor.
record_maximum <- function(size, df) {
  correlation <- cov2cor(crossprod(matrix(rnorm(size * (size + 1)), ncol = size)))
  q <- c(0.7, 1.6, 2.6)
  compute_tail <- function(lower, upper) {
    1 - pmvt(rep(lower, size), rep(upper, size), df = df, corr = correlation, algorithm = integrator)
  }
  list(correlation = correlation, df = df, q = q, two_sided = mapply(compute_tail, -q, q),
       one_sided = mapply(compute_tail, -Inf, q))
}

write_json(list(
  version = R.version.string, data = data,
  lm = lapply(sides, record_dunnett, fit = additive),
  glm = record_dunnett(logistic, "two.sided"),
  coxph = record_dunnett(coxph(Surv(time, event) ~ arm + x, data), "two.sided"),
  proportional = as.matrix(summary(by_visit)[, c("emmean", "SE")]),
  overall = summary(emmeans(crossed, ~ arm, weights = "proportional"))$emmean,
  tukey = as.matrix(summary(pairs(by_visit), infer = TRUE)[, c("estimate", "p.value", "lower.CL")]),
  slices = test(pairs(by_visit), joint = TRUE)$p.value,
  maxima = list(record_maximum(3, 4), record_maximum(5, 25))
), "tests/reference/comparisons.json", digits = NA, dataframe = "columns", auto_unbox = TRUE)
