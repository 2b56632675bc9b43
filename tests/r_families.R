# Writes r_families.json: `Rscript tests/r_families.R > tests/r_families.json`.
suppressMessages({library(survival); library(MASS)})
numbers <- function(x) paste0("[", paste(sprintf("%.12g", as.vector(x)), collapse = ", "), "]")
entry <- function(name, values) {
  inner <- paste0('  "', names(values), '": ', sapply(values, numbers), collapse = ",\n")
  paste0(' "', name, '": {\n', inner, "\n }")
}
tight <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)

cox <- function(formula, data, ties, is_weighted, rows, times) {
  data$w <- if (is_weighted) 1 + (seq_len(nrow(data)) - 1) %% 4 / 2 else 1
  environment(formula) <- environment()
  fit <- coxph(formula, data, weights = w, cluster = id, ties = ties, control = tight, model = TRUE)
  curves <- sapply(rows, function(row) {
    summary(survfit(fit, data[row, ], se.fit = FALSE), times = times, extend = TRUE)$surv
  })
  list(
    coef = coef(fit), model = sqrt(diag(fit$naive.var)), clustered = sqrt(diag(fit$var)),
    loglik = fit$loglik[2], concordance = fit$concordance[["concordance"]], survival = curves
  )
}

models <- list(
  heart = list(
    Surv(start, stop, event) ~ age + year + transplant + strata(surgery), heart,
    c(1, 4, 150), c(5, 40, 400)
  ),
  cgd = list(
    Surv(tstart, tstop, status) ~ treat + age + steroids + strata(hos.cat, sex), cgd,
    c(1, 12, 100), c(30, 150, 300)
  )
)
entries <- c()
for (name in names(models)) for (ties in c("efron", "breslow")) for (w in c(FALSE, TRUE)) {
  model <- models[[name]]
  found <- cox(model[[1]], model[[2]], ties, w, model[[3]], model[[4]])
  entries <- c(entries, entry(paste(name, ties, if (w) "weighted" else "plain"), found))
}

fit <- glm.nb(Days ~ Eth + Sex + Age + Lrn, quine, control = glm.control(1e-14, 200))
found <- list(coef = coef(fit), model = sqrt(diag(vcov(fit))), theta = fit$theta)
entries <- c(entries, entry("quine", found))

y <- glmnet::stratifySurv(with(heart, Surv(start, stop, event)), heart$surgery)
X <- with(heart, cbind(age, year, transplant = transplant == "1"))
control <- list(thresh = 1e-20, maxit = 1e8, epsnr = 1e-15)
fit <- glmnet::glmnet(X, y, "cox", lambda = 0.02, cox.ties = "breslow", control = control)
entries <- c(entries, entry("heart glmnet", list(coef = as.vector(coef(fit)))))

for (name in c("Infl", "Type", "Cont")) housing[[name]] <- as.character(housing[[name]])
fit <- polr(Sat ~ Infl + Type + Cont, housing, Freq, control = list(reltol = 1e-16, maxit = 1000))
entries <- c(entries, entry("housing", list(coef = coef(fit), thresholds = fit$zeta)))

fit <- glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, menarche)
entries <- c(entries, entry("menarche", list(coef = coef(fit))))

credit <- sprintf(
  "Computed by r_families.R, with R's packages survival %s, MASS %s and glmnet %s.",
  packageVersion("survival"), packageVersion("MASS"), packageVersion("glmnet")
)
cat('{\n "credit": "', credit, '",\n', paste(entries, collapse = ",\n"), "\n}\n", sep = "")
