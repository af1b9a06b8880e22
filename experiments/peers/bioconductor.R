# Rscript bioconductor.R METHOD DIRECTORY: test counts.csv with the design in samples.csv, and write result.csv.
# Time is a factor where there are replicates, and otherwise a natural spline. Each design gets the terms that it needs.
suppressMessages({library(edgeR); library(splines)})
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[1]
setwd(arguments[2])
counts <- as.matrix(read.csv("counts.csv", row.names = 1, check.names = FALSE))
samples <- read.csv("samples.csv", row.names = 1)
start <- proc.time()[["elapsed"]]

time_count <- length(unique(samples$time))
has_replicates <- nrow(samples) > 2 * time_count
trend <- if (has_replicates) "factor(time)" else sprintf("ns(time, df = %d)", min(4, time_count - 2))
terms <- c(intersect(c("donor", "batch"), names(samples)), paste(trend, "* condition"))
design <- model.matrix(reformulate(terms), samples)
design <- design[, sort(qr(design)$pivot[seq_len(qr(design)$rank)])]
tested <- grep("condition", colnames(design))
data <- calcNormFactors(DGEList(counts))

if (method == "edgeR") {
  fit <- glmQLFit(estimateDisp(data, design), design)
  p_values <- glmQLFTest(fit, coef = tested)$table$PValue
} else if (method == "limma") {
  fit <- voomLmFit(data, design, block = samples$subject, sample.weights = has_replicates)
  p_values <- topTable(eBayes(fit), coef = tested, number = Inf, sort.by = "none")$P.Value
} else {  # camera, on the slope over the ranks of the times
  sets <- strsplit(readLines("sets.tsv"), "\t")
  indices <- ids2indices(lapply(sets, `[`, -1), rownames(counts), remove.empty = FALSE)
  design <- model.matrix(~ condition + as.numeric(factor(time)), samples)
  p_values <- camera(voom(data, design), indices, design, inter.gene.cor = NA, sort = FALSE)$PValue
}
write.csv(data.frame(p_value = p_values, seconds = proc.time()[["elapsed"]] - start), "result.csv", row.names = FALSE)
