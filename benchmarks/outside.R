# Runs one of R's solvers for outside.py, which describes the two files.
arguments <- commandArgs(trailingOnly = TRUE)
given <- file(arguments[2], "rb")
take <- function(count) readBin(given, "double", count)
head <- take(5)
n <- head[1]; p <- head[2]; stored <- head[4]; tol <- head[5]
X <- if (stored == 0) matrix(take(n * p), n) else {
  parts <- lapply(c(stored, stored, p + 1), take)
  Matrix::sparseMatrix(parts[[2]], p = parts[[3]], x = parts[[1]], dims = c(n, p), index1 = FALSE)
}
y <- take(n)
lambdas <- take(head[3])
close(given)

by_glmnet <- function(family, y, divisor, ...) function() {
  glmnet::glmnet.control(fdev = 0, devmax = 1)
  fit <- suppressWarnings(glmnet::glmnet(
    X, y, family, lambda = lambdas / divisor, standardize = FALSE, thresh = tol, maxit = 1e8, ...
  ))
  function() switch(family,
    multinomial = aperm(simplify2array(lapply(coef(fit), as.matrix)), c(3, 1, 2)),
    cox = rbind(0, as.matrix(coef(fit))),
    as.matrix(coef(fit))
  )
}

by_cv <- function(family) function() {
  suppressWarnings(glmnet::cv.glmnet(X, y, family = family, alpha = tol))
  function() NULL
}

# Here lambdas holds the length of the grid, and its last value over its first.
by_cv_on_range <- function(family) function() {
  suppressWarnings(glmnet::cv.glmnet(
    X, y, family = family, alpha = tol, nlambda = lambdas[1], lambda.min.ratio = lambdas[2]
  ))
  function() NULL
}

refit <- function(used) replace(0 * used, used, .lm.fit(cbind(1, X)[, used], y)$coefficients)

# Each does the work that is timed, and returns a function that reads out the coefficients.
solvers <- list(
  glmnet_squared = by_glmnet("gaussian", y, 2 * n),
  glmnet_logistic = by_glmnet("binomial", y > 0, n),
  glmnet_classes = by_glmnet("multinomial", y, n),
  glmnet_grouped = by_glmnet("multinomial", y, n / sqrt(max(y) + 1), type.multinomial = "grouped"),
  glmnet_cox = by_glmnet("cox", cbind(time = abs(y), status = y > 0), n, cox.ties = "breslow"),
  genlasso_fused = function() {
    # It has no intercept, so X and y are centred. Its loss is half of ours.
    fit <- genlasso::fusedlasso1d(y - mean(y), X = scale(X, scale = FALSE))
    function() {
      coefs <- coef(fit, lambda = lambdas / 2)$beta
      rbind(mean(y) - colMeans(X) %*% coefs, coefs)
    }
  },
  glmnet_cv_squared = by_cv("gaussian"),
  glmnet_cv_logistic = by_cv("binomial"),
  glmnet_range_cv_squared = by_cv_on_range("gaussian"),
  glmnet_range_cv_logistic = by_cv_on_range("binomial"),
  glmnet_cv_poisson = by_cv("poisson"),
  hqreg_huber = function() {
    fit <- hqreg::hqreg_raw(X, y, "huber", gamma = 1, lambda = lambdas / (2 * n), eps = tol)
    function() fit$beta
  },
  quantreg_absolute = function() {
    design <- cbind(1, X)
    fit <- function(lam) quantreg::rq.fit.lasso(design, y, lambda = lam, eps = tol)$coefficients
    coefs <- sapply(lambdas, fit)
    function() coefs
  },
  quantreg_median = function() {
    # A row of 2 * lam for each column, with a target of 0, adds the L1 penalty.
    design <- cbind(1, X)
    fit <- function(lam) suppressWarnings(if (lam == 0) quantreg::rq.fit.pfn(design, y, eps = tol) else
      quantreg::rq.fit.pfn(rbind(design, cbind(0, diag(2 * lam, p))), c(y, numeric(p)), eps = tol))
    coefs <- sapply(lambdas, function(lam) fit(lam)$coefficients)
    function() coefs
  },
  leaps_subsets = function() {
    colnames(X) <- seq_len(p)
    found <- leaps::regsubsets(X, y, nvmax = p, really.big = TRUE)
    function() apply(summary(found)$which, 1, refit)
  },
  lmSubsets_subsets = function() {
    design <- cbind(1, X)
    colnames(design) <- 0:p
    found <- lmSubsets::lmSubsets_fit(design, y)
    function() apply(as.matrix(found$subset)[found$submodel$SIZE > 1, ], 1, refit)
  }
)

invisible(loadNamespace(sub("_.*", "", arguments[1])))
seconds <- Inf
for (turn in 1:3) {
  seconds <- min(seconds, system.time(read_out <- solvers[[arguments[1]]]())[["elapsed"]])
  if (seconds > 10) break
}
writeBin(c(max(seconds, 0.001), read_out()), arguments[3])
