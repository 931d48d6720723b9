# Reference values for the negative binomial family and Firth's estimate. From the repository's
# root: Rscript tests/reference/glm_estimators.R
suppressMessages({library(jsonlite); library(MASS)})

read_dataset <- function(name) read.csv(file.path("src/steadfit/datasets", paste0(name, ".csv")),
                                        stringsAsFactors = TRUE)
control <- glm.control(epsilon = 1e-12, maxit = 200)
critical <- qchisq(0.95, 1)

summarize_negbin <- function(fit, data, formula, options) {
  list(data = data, formula = formula, options = options, params = unname(coef(fit)),
       bse = unname(sqrt(diag(vcov(fit)))), theta = fit$theta, theta_se = fit$SE.theta,
       llf = c(logLik(fit)), aic = AIC(fit), deviance = deviance(fit),
       null_deviance = fit$null.deviance)
}
breaks <- read_dataset("warpbreaks")
cars <- read_dataset("mtcars")
negbin <- lapply(c("log", "sqrt", "identity"), function(link) {
  fit <- eval(bquote(glm.nb(breaks ~ wool + tension, breaks, link = .(link), control = control)))
  summarize_negbin(fit, "warpbreaks", "breaks ~ wool + tension", list(link = link))
})
fit <- glm.nb(hp ~ mpg + offset(log(wt)), cars, weights = qsec, control = control)
negbin[[4]] <- summarize_negbin(fit, "mtcars", "hp ~ mpg", list(offset = "log(wt)", weights = "qsec"))
fit <- glm.nb(I(100 * hp) ~ mpg, cars, control = glm.control(1e-10, 200))
negbin[[5]] <- summarize_negbin(fit, "mtcars", "I(100 * hp) ~ mpg", list(link = "log"))

# Likelihood ratios and profile limits, with theta estimated anew in every constrained fit.
compute_llf <- function(formula) c(logLik(glm.nb(formula, breaks, control = control)))
full <- compute_llf(breaks ~ wool + tension)
compute_excess <- function(value) {
  2 * (full - compute_llf(breaks ~ tension + offset(value * (wool == "B")))) - critical
}
negbin_tests <- list(
  chisq = 2 * (full - c(compute_llf(breaks ~ tension), compute_llf(breaks ~ wool))),
  poisson_chisq = 2 * (full - c(logLik(glm(breaks ~ wool + tension, poisson, breaks)))),
  wool_limits = c(uniroot(compute_excess, c(-0.6, -0.2), tol = 1e-10)$root,
                  uniroot(compute_excess, c(-0.1, 0.3), tol = 1e-10)$root))

# Firth's penalized likelihood, maximized from its definition by a general optimizer.
record_firth <- function(data, formula) {
  frame <- model.frame(as.formula(formula), read_dataset(data))
  x <- model.matrix(as.formula(formula), frame)
  y <- model.response(frame)
  compute_objective <- function(beta) {
    eta <- drop(x %*% beta)
    -2 * sum(plogis((2 * y - 1) * eta, log.p = TRUE)) -
      c(determinant(crossprod(x * sqrt(dlogis(eta))))$modulus)
  }
  minimize <- function(start, free) {
    basis <- diag(ncol(x))[, free] %*% solve(qr.R(qr(x[, free])))
    result <- list(par = numeric(ncol(basis)))
    for (pass in 1:3) {
      result <- optim(result$par, function(v) compute_objective(start + basis %*% v),
                      method = "BFGS", control = list(reltol = 1e-15, maxit = 2000))
    }
    list(beta = drop(start + basis %*% result$par), value = result$value)
  }
  count <- ncol(x)
  best <- minimize(numeric(count), 1:count)
  covariance <- solve(crossprod(x * sqrt(dlogis(drop(x %*% best$beta)))))
  errors <- sqrt(diag(covariance))
  compute_rise <- function(value, column) {
    direction <- covariance[, column] / covariance[column, column]
    minimize(best$beta + (value - best$beta[column]) * direction, -column)$value - best$value
  }
  limits <- sapply(2:count, function(column) sapply(c(-1, 1), function(side) {
    interval <- sort(best$beta[column] + side * c(0, 9) * errors[column])
    uniroot(function(value) compute_rise(value, column) - critical, interval, tol = 1e-8)$root
  }))
  list(data = data, formula = formula, params = unname(best$beta), bse = unname(errors),
       penalized_llf = -best$value / 2, limits = t(limits),
       chisq = sapply(2:count, function(column) compute_rise(0, column)))
}
firth <- list(record_firth("mtcars", "am ~ wt + qsec"),
              record_firth("birthwt", "low ~ smoke + ht + lwt"))

write_json(list(source = paste(R.version.string, "with MASS", packageVersion("MASS")),
                negbin = negbin, negbin_tests = negbin_tests, firth = firth),
           "tests/reference/glm_estimators.json", digits = 12, auto_unbox = TRUE)
