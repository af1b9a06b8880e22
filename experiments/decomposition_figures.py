"""Figures 4, 6 and 7 of the basis-decomposition paper.

python -m experiments.decomposition_figures
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxbasis as jb
from experiments import harness
from experiments.trials import dpgp

REGIMES, TIME_COUNT = ("easy", "hard"), 10


def compute_similarities(regime):
    """Return the similarity matrices of a third of the genes, sorted by true cluster, and their cluster labels."""
    truth = jb.simulate_trends(TIME_COUNT, regime)
    weight_similarity = jb.plot.similarity_table(jb.decompose(truth.table, 10), truth.clusters)
    gene_indices = truth.table.index.get_indexer(weight_similarity.index)
    labels = dpgp.sample_labels(dpgp.standardize_genes(truth.table), truth.table.columns, seed=0)[:, gene_indices]
    matrices = {
        "similarity of the weights": weight_similarity.to_numpy(),
        "DPGP (ours): chance of one cluster": np.mean(labels[:, None] == labels[..., None], axis=0),
    }
    return matrices, truth.clusters.iloc[gene_indices].to_numpy()


def draw_figure_4():
    figure, rows = Figure((8, 7), layout="constrained"), []
    for axes, regime in zip(figure.subplots(2, 2), REGIMES, strict=True):
        matrices, clusters = compute_similarities(regime)
        is_same_cluster = clusters[:, None] == clusters
        for ax, (measure, matrix) in zip(axes, matrices.items(), strict=True):
            image = ax.imshow(matrix, "Blues", vmin=0, vmax=1, interpolation="nearest")
            ax.set(xticks=[], yticks=[], xlabel="genes, by true cluster")
            ax.set_title(f"{regime}: {measure}", fontsize=10)
            within = matrix[is_same_cluster & ~np.eye(len(is_same_cluster), dtype=bool)].mean()
            rows.append(
                {"regime": regime, "measure": measure, "within": within, "between": matrix[~is_same_cluster].mean()}
            )
    figure.colorbar(image, ax=figure.axes, shrink=0.5)
    return pd.DataFrame(rows), figure


def draw_figure_6():
    figure = Figure((6, 3.5), layout="constrained")
    jb.plot.prior_draws(ax=figure.subplots())
    return jb.plot.prior_draws_table().melt("time", var_name="draw"), figure


def draw_figure_7():
    figure, tables = Figure((9, 3.5), layout="constrained"), []
    for ax, regime in zip(figure.subplots(1, 2, sharey=True), REGIMES, strict=True):
        truth = jb.simulate_trends(TIME_COUNT, regime, n_genes=105)
        for cluster, genes in truth.table.groupby(truth.clusters):
            ax.plot(genes.T, color=f"C{cluster - 1}", linewidth=0.7, alpha=0.7)
        ax.set(title=regime, xlabel="time", ylabel="expression")
        labelled = truth.table.assign(regime=regime, cluster=truth.clusters).reset_index()
        tables.append(labelled.melt(["regime", "gene", "cluster"], var_name="time").astype({"time": float}))
    return pd.concat(tables), figure


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        for number, draw_figure in {4: draw_figure_4, 6: draw_figure_6, 7: draw_figure_7}.items():
            table, figure = draw_figure()
            experiment.write_table(f"figure_{number}", table)
            experiment.write_figure(f"figure_{number}", figure)
