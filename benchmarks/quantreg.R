# Absolute() + lam * L1() on a grid. Reads and writes raw doubles; the first one written is the time.
suppressMessages(library(quantreg))
files <- commandArgs(trailingOnly = TRUE)
given <- file(files[1], "rb")
take <- function(count) readBin(given, "double", count)
head <- take(4)
X <- cbind(1, matrix(take(head[1] * head[2]), head[1]))
y <- take(head[1])
lambdas <- take(head[3])
close(given)
fit <- function(lam) rq.fit.lasso(X, y, tau = 0.5, lambda = lam, eps = head[4])$coefficients
invisible(fit(lambdas[1]))
seconds <- system.time(coefs <- sapply(lambdas, fit))[["elapsed"]]
writeBin(c(seconds, coefs), files[2])
