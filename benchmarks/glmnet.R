# Rscript glmnet.R FOLDER ROWS COLUMNS L1_RATIO THRESHOLD GROUPED FOLDS
# Fits the problem in FOLDER, writes the path's intercepts and coefficients there, and prints the
# seconds. With FOLDS above 0 it cross-validates too.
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
path <- read("path")
glmnet.control(fdev = 0, devmax = 1)  # or it leaves the path early
solve <- function(path, threshold = numbers[4]) {
  fit_by <- function(method, ...) {
    method(X, y, family = if (nlevels(y) == 2) "binomial" else "multinomial", alpha = numbers[3],
           type.multinomial = if (numbers[5]) "grouped" else "ungrouped", lambda = path,
           standardize = FALSE, thresh = threshold, maxit = 1e9, ...)
  }
  if (!numbers[6]) return(fit_by(glmnet))
  fit_by(cv.glmnet, foldid = rep_len(1:numbers[6], length(y)))$glmnet.fit
}
invisible(solve(path[1] * c(3, 2), 1e-2))  # which loads and compiles the R code
cpu_seconds <- function() sum(proc.time()[1:2])
start <- cpu_seconds()
calls <- 0
while (cpu_seconds() - start < 0.1) {
  fit <- solve(path)
  calls <- calls + 1
}
cat((cpu_seconds() - start) / calls)
outputs <- lapply(c(coef(fit)), as.matrix)
writeBin(unlist(outputs, use.names = FALSE), file.path(arguments[1], "fit"))
