# Constrained regression splines from splines and mgcv. From the root: Rscript tests/reference/cgam.R
suppressMessages({library(splines); library(mgcv); library(jsonlite)})

cubic <- function(x, knots) splineDesign(c(rep(knots[1], 3), knots, rep(tail(knots, 1), 3)), x)
hats <- function(x, knots) splineDesign(c(knots[1], knots, tail(knots, 1)), x, ord = 2)

# Unpenalised IRLS subject to constraints %*% b >= 0, from a strictly feasible start.
constrained_glm <- function(y, x, constraints, start, family, offset = 0, w = 1) {
  eta <- family$linkfun((y + mean(y)) / 2)
  for (iteration in 1:60) {
    slope <- family$mu.eta(eta)
    mu <- family$linkinv(eta)
    b <- pcls(list(y = eta - offset + (y - mu) / slope, w = w * slope^2 / family$variance(mu), X = x,
                   C = matrix(0, 0, 0), S = list(), off = array(0, 0), sp = array(0, 0), p = start,
                   Ain = constraints, bin = rep(0, nrow(constraints))))
    eta <- c(x %*% b) + offset
  }
  list(fitted = family$linkinv(eta), active = sum(constraints %*% b < 1e-8))
}

# Ozone increases with temperature, and decreases with wind.
air <- na.omit(airquality)
x <- cbind(cubic(air$Temp, c(57, 70, 80, 90, 97)), cubic(air$Wind, c(2, 8, 12, 21))[, -1])
constraints <- rbind(cbind(diff(diag(7)), matrix(0, 6, 5)), cbind(matrix(0, 5, 7), -diff(diag(6))[, -1]))
curves <- function(family) constrained_glm(air$Ozone, x, constraints, c(1:7, -(1:5)), family)

# A Poisson surface with an offset, decreasing in wind and increasing in temperature.
grid <- tensor.prod.model.matrix(list(hats(air$Wind, c(2, 10, 21)), hats(air$Temp, c(57, 78, 97))))
edges <- rbind(kronecker(-diff(diag(3)), diag(3)), kronecker(diag(3), diff(diag(3))))
surface <- constrained_glm(air$Ozone, grid, edges, c(t(outer(-(1:3), 1:3, "+"))), poisson(), log(air$Solar.R))

cases <- list(gaussian = curves(gaussian()), poisson = curves(poisson()), gamma = curves(Gamma("log")),
              surface = surface, version = paste(R.version.string, "mgcv", packageVersion("mgcv")))
write_json(cases, "tests/reference/cgam.json", digits = 10, auto_unbox = TRUE)
