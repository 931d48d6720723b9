# Reference values for robust covariances. From the repository's root:
# Rscript tests/reference/sandwich.R
suppressMessages({library(jsonlite); library(sandwich); library(MASS)})

read_dataset <- function(name) read.csv(file.path("src/steadfit/datasets", paste0(name, ".csv")),
                                        stringsAsFactors = TRUE)
control <- glm.control(epsilon = 1e-14, maxit = 500)

record_case <- function(model, data, formula, options, fit, cluster, cluster_types) {
  frame <- read_dataset(data)
  compute_errors <- function(covariance) unname(sqrt(diag(covariance)))
  types <- c("HC0", "HC1", "HC2", "HC3")
  list(model = model, data = data, formula = formula, options = options, cluster = cluster,
       by_row = sapply(types, function(type) compute_errors(vcovHC(fit, type)), simplify = FALSE),
       default = compute_errors(vcovCL(fit, frame[[cluster]])),
       by_cluster = sapply(cluster_types, simplify = FALSE,
                           function(type) compute_errors(vcovCL(fit, frame[[cluster]], type))))
}
record_glm <- function(data, formula, family, link, cluster) {
  distribution <- get(sub("gamma", "Gamma", family))(link)
  fit <- glm(as.formula(formula), distribution, read_dataset(data), control = control)
  fit <- glm(as.formula(formula), distribution, read_dataset(data), start = coef(fit),
             control = control)
  record_case("glm", data, formula, list(family = family, link = link), fit, cluster,
              c("HC0", "HC1"))
}

# vcovCL's HC2 and HC3 are recorded only for equal weights. Otherwise its HC3 is not the jackknife.
cars <- read_dataset("mtcars")
cases <- list(
  record_case("lm", "mtcars", "mpg ~ wt + hp", setNames(list(), character()),
              lm(mpg ~ wt + hp, cars), "carb", c("HC0", "HC1", "HC2", "HC3")),
  record_case("lm", "mtcars", "mpg ~ wt + hp", list(weights = "qsec"),
              lm(mpg ~ wt + hp, cars, weights = qsec), "carb", c("HC0", "HC1")),
  record_glm("birthwt", "low ~ smoke + lwt", "binomial", "logit", "age"),
  record_glm("birthwt", "low ~ smoke + lwt", "binomial", "probit", "age"),
  record_glm("mtcars", "carb ~ wt + hp", "poisson", "log", "gear"),
  record_glm("mtcars", "carb ~ wt + hp", "quasipoisson", "log", "qsec"),
  record_glm("mtcars", "mpg ~ wt + hp", "gamma", "log", "carb"),
  record_case("glm", "mtcars", "hp ~ wt + qsec", list(family = "negbin"),
              glm.nb(hp ~ wt + qsec, cars, control = glm.control(1e-12, 100)), "carb",
              c("HC0", "HC1")))

write_json(list(source = paste(R.version.string, "with sandwich", packageVersion("sandwich")),
                cases = cases),
           "tests/reference/sandwich.json", digits = 12, auto_unbox = TRUE)
