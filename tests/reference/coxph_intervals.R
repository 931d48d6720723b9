# Reference values for start-stop data, clusters, medians and profile limits.
# From the repository's root: Rscript tests/reference/coxph_intervals.R
library(survival)

control <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
# The chronic granulomatous disease trial of Fleming and Harrington (1991), in units of ten days.
data <- with(cgd, data.frame(
  id = id, start = tstart %/% 10, stop = tstop %/% 10, status = status,
  treated = as.integer(treat == "rIFN-g"), age = age, previous = enum - 1,
  region = as.integer(hos.cat) %% 2, w = 0.5 + (seq_along(id) %% 4) / 2, shift = (id %% 5) / 10
))
data <- data[data$start < data$stop, ]
new <- data.frame(treated = c(0, 1), age = c(5, 10), previous = c(1, 2), region = c(0, 1))
times <- c(5, 15, 30)
formula <- Surv(start, stop, status) ~ treated + age + previous

describe <- function(fit, has_curves = TRUE) {
  out <- list(
    params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), llf = fit$loglik[2],
    llnull = fit$loglik[1], wald = unname(fit$wald.test),
    score = c(if (is.null(fit$rscore)) fit$score else fit$rscore), martingale = unname(resid(fit)),
    concordance = unname(fit$concordance["concordance"]),
    schoenfeld_squares = unname(colSums(resid(fit, "schoenfeld")^2))
  )
  if (is.null(fit$rscore))
    for (transform in c("km", "rank", "identity", "log"))
      out$ph[[transform]] <- unname(cox.zph(fit, transform)$table[, "chisq"])
  if (has_curves) {
    for (row in 1:2) {
      curve <- survfit(fit, new[row, ], conf.type = "log-log")
      at <- summary(curve, times = times)
      out$curves[[row]] <- list(survival = at$surv, lower = at$lower, upper = at$upper)
      out$medians[[row]] <- unname(unlist(quantile(curve, 0.5)))
    }
  }
  out
}

stratified <- update(formula, ~ . + strata(region))
cases <- list()
for (ties in c("efron", "breslow")) {
  cases[[ties]] <- describe(coxph(formula, data, ties = ties, control = control))
  cases[[paste0(ties, "_weights_strata")]] <- describe(
    coxph(stratified, data, weights = w, robust = FALSE, ties = ties, control = control)
  )
  cases[[paste0(ties, "_weights_strata_cluster")]] <- describe(
    coxph(stratified, data, weights = w, cluster = id, ties = ties, control = control)
  )
}
cases$efron_offset <- describe(
  coxph(update(formula, ~ . + offset(shift)), data, control = control), FALSE
)

# The conditional logit of one stratum per risk set, which is faster than R's start-stop routine.
event_times <- unique(data$stop[data$status == 1])
sets <- do.call(rbind, lapply(event_times, function(t) transform(
  data[data$start < t & data$stop >= t, ], set = t, case = status * (stop == t)
)))
fit <- clogit(case ~ treated + age + previous + strata(set), sets, control = control)
discrete <- list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), llf = fit$loglik[2])

fit <- coxph(formula, data, control = control)
compute_excess <- function(value) {
  reduced <- coxph(
    Surv(start, stop, status) ~ age + previous + offset(value * treated),
    transform(data, value = value), control = control
  )
  2 * (fit$loglik[2] - reduced$loglik[2]) - qchisq(0.95, 1)
}
profile <- sapply(c(-2, 2), function(side)
  uniroot(compute_excess, coef(fit)[1] + c(0, side), tol = 1e-12)$root)

jsonlite::write_json(
  list(source = paste(R.version.string, "with survival", packageVersion("survival")),
       data = data, cases = cases, discrete = discrete, profile = profile),
  "tests/reference/coxph_intervals.json", digits = 12, auto_unbox = TRUE, dataframe = "columns",
  na = "null"
)
