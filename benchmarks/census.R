# Times cv.glmnet for census.py. Each line of input names a file of doubles (X by columns, then y),
# its numbers of rows and columns, the family and alpha. The answer is a line with the CPU seconds.
suppressMessages(library(glmnet))
options(warn = -1)
invisible(cv.glmnet(matrix(rnorm(300), 100), rnorm(100)))  # Loading is not timed.

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, "\t")[[1]]
  n <- as.integer(words[2])
  p <- as.integer(words[3])
  numbers <- readBin(words[1], "double", n * (p + 4))
  X <- matrix(numbers[1:(n * p)], n)
  y <- numbers[-(1:(n * p))]
  Y <- matrix(y, n)
  if (ncol(Y) == 2) y <- survival::Surv(Y[, 1], Y[, 2])
  if (ncol(Y) == 4) y <- stratifySurv(survival::Surv(Y[, 1], Y[, 2], Y[, 3]), Y[, 4])
  seconds <- function() {
    sum(system.time(cv.glmnet(X, y, family = words[4], alpha = as.numeric(words[5])), FALSE)[1:2])
  }
  set.seed(1)
  first <- seconds()
  cat(if (first < 0.5) min(first, seconds()) else first, "\n")
  flush(stdout())
}
