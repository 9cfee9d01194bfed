# Rscript glmnet.R FOLDER ROWS COLUMNS L1_RATIO THRESHOLD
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
path <- read("path")
glmnet.control(fdev = 0, devmax = 1)  # or it leaves the path early
solve <- function(path) {
  glmnet(X, y, family = "multinomial", alpha = numbers[3], lambda = path,
         standardize = FALSE, thresh = numbers[4], maxit = 1e9)
}
invisible(solve(path[1]))  # which loads and compiles the R code
cpu_seconds <- function() sum(proc.time()[1:2])
start <- cpu_seconds()
calls <- 0
while (cpu_seconds() - start < 0.1) {
  fit <- solve(path)
  calls <- calls + 1
}
cat((cpu_seconds() - start) / calls)
last <- lapply(coef(fit), function(each) each[, ncol(each)])
writeBin(unlist(last, use.names = FALSE), file.path(arguments[1], "fit"))
