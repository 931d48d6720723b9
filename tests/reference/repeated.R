# Records repeated.json. Run from the repository root: Rscript tests/reference/repeated.R
suppressMessages({library(mmrm); library(nlme)})
d <- read.csv("src/steadfit/datasets/orthodont.csv", stringsAsFactors = TRUE)
d$visit <- factor(d$age)
d$w <- 1 + seq_len(nrow(d)) %% 3
d$site <- factor(as.integer(d$Subject) %% 5)
d$shifted <- d$distance + 2 * as.integer(d$site)
d <- d[seq_len(nrow(d)) %% 7 != 0, ]

describe <- function(fit) {
  table <- coef(summary(fit))
  test <- df_md(fit, diag(5)[3:5, ])
  list(deviance = deviance(fit), params = table[, 1], bse = table[, 2], df = table[, 3],
       cov = VarCorr(fit), F = test$f_stat, den_df = test$denom_df)
}
fit <- function(term, ...) {
  formula <- as.formula(paste("distance ~ Sex + visit +", term))
  describe(mmrm(formula, d, optimizer = "nlminb", ...))
}
cases <- list()
for (name in c("us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh")) {
  cases[[name]] <- fit(paste0(name, "(visit | Subject)"))
}
us <- "us(visit | Subject)"
cases$ml <- fit(us, reml = FALSE)
cases$weights <- fit(us, weights = d$w)
cases$groups <- fit("ar1h(visit | Sex / Subject)")
cases$groups$cov <- do.call(rbind, cases$groups$cov)
cases$kenward_roger <- fit(us, method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
cases$empirical <- fit(us, vcov = "Empirical")
cases$HC2 <- fit(us, vcov = "Empirical-Bias-Reduced")
for (method in c("REML", "ML")) {
  site <- lme(shifted ~ Sex + visit, d, ~ 1 | site, method = method,
              correlation = corAR1(form = ~ as.integer(visit) | site / Subject))
  cases[[paste0("site_", method)]] <- list(
    deviance = -2 * c(logLik(site)), params = fixef(site), bse = sqrt(diag(vcov(site))),
    fitted = c(fitted(site)))
}
cases$version <- as.character(packageVersion("mmrm"))
writeLines(jsonlite::toJSON(cases, digits = 10, auto_unbox = TRUE), "tests/reference/repeated.json")
