# Records kenward_roger.json. Run from the repository root: Rscript tests/reference/kenward_roger.R
suppressMessages({library(lme4); library(pbkrtest)})
describe <- function(name, formula, tested) {
  d <- read.csv(paste0("src/steadfit/datasets/", name, ".csv"), stringsAsFactors = TRUE)
  d$x <- seq_len(nrow(d)) %% 5
  d$u <- seq_len(nrow(d)) %% 11
  fit <- lmer(formula, d[seq_len(nrow(d)) %% 7 != 0, ])
  test <- KRmodcomp(fit, diag(length(fixef(fit)))[tested, ])$stats
  list(bse = sqrt(diag(as.matrix(vcovAdj(fit)))), F = test$Fstat, den_df = test$ddf, p = test$p.value)
}
cases <- list(
  nested = describe("alfalfa", Yield ~ Variety + x + (1 | Block / Variety), 2:4),
  crossed = describe("penicillin", diameter ~ x + u + (1 | plate) + (1 | sample), 1:3),
  slopes = describe("sleepstudy", Reaction ~ Days + u + (Days | Subject), 2:3),
  version = as.character(packageVersion("pbkrtest")))
writeLines(jsonlite::toJSON(cases, digits = 10, auto_unbox = TRUE), "tests/reference/kenward_roger.json")
