# Rscript glmnet.R FOLDER ROWS COLUMNS C L1_RATIO THRESHOLD
# Fits the problem in FOLDER, writes the intercepts and coefficients there, and prints the seconds.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- as.numeric(arguments[-1])
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- sparseMatrix(read("rows") + 1, read("columns") + 1, x = read("values"), dims = numbers[1:2])
if (length(X@x) > 0.25 * prod(dim(X))) X <- as.matrix(X)
y <- factor(read("y"))
lambda <- 1 / (numbers[1] * numbers[3])
# It diverges unless it walks a path down to the wanted penalty.
largest <- max(abs(crossprod(X, scale(model.matrix(~ y - 1), scale = FALSE)))) / numbers[1] / numbers[4]
path <- exp(seq(log(largest), log(lambda), length.out = 40))
seconds <- system.time(
  fit <- glmnet(X, y, family = "multinomial", alpha = numbers[4], lambda = path,
                standardize = FALSE, thresh = numbers[5], maxit = 1e9)
)[["elapsed"]]
writeBin(unlist(lapply(coef(fit, s = lambda), as.numeric), use.names = FALSE), file.path(arguments[1], "fit"))
cat(seconds)
