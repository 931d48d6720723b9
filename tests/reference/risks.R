# Rscript tests/reference/risks.R writes risks.json, from the data of comparisons.json.
suppressMessages({library(emmeans); library(sandwich); library(jsonlite)})
data <- as.data.frame(fromJSON("tests/reference/comparisons.json")$data, stringsAsFactors = TRUE)
fit <- glm(event ~ arm + visit + x, binomial, data, control = list(epsilon = 1e-14))
arms <- levels(data$arm)
n <- nrow(data)
risks <- sapply(arms, function(a) predict(fit, transform(data, arm = a), type = "response"))

# emmeans averages the back-transformed predictions of a grid that has each row's covariates.
grid <- regrid(ref_grid(fit, at = list(x = sort(unique(data$x)))))
cells <- paste(grid@grid$visit, grid@grid$x)
shares <- sapply(cells, function(cell) mean(paste(data$visit, data$x) == cell))
averages <- lapply(setNames(arms, arms), function(a) unname(shares * (grid@grid$arm == a)))
conditional <- summary(contrast(grid, averages))

# The formula of Ye, Bannick, Yi and Shao (2023), entry by entry.
compute_ye_entry <- function(a, b) {
  own <- data$arm == a
  other <- data$arm == b
  shared <- cov(data$event[own], risks[own, b]) + cov(data$event[other], risks[other, a])
  residual <- (a == b) * var(data$event[own] - risks[own, a]) / mean(own)
  (residual + shared - cov(risks[, a], risks[, b])) / n
}
gradients <- t(sapply(arms, function(a) {
  x <- model.matrix(~ arm + visit + x, transform(data, arm = factor(a, arms)))
  colMeans(x * risks[, a] * (1 - risks[, a]))
}))
differences <- cbind(-1, diag(3))
compute_errors <- function(covariance) sqrt(diag(differences %*% covariance %*% t(differences)))

write_json(list(
  version = R.version.string,
  conditional = cbind(conditional$estimate, conditional$SE),
  ye = compute_errors(outer(arms, arms, Vectorize(compute_ye_entry))),
  sandwich = compute_errors(
    gradients %*% vcovHC(fit, "HC0") %*% t(gradients) + cov(risks) * (n - 1) / n^2
  )
), "tests/reference/risks.json", digits = NA, auto_unbox = TRUE)
