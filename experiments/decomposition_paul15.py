"""The analysis of the basis-decomposition paper's section 4.2, with two blood lineages substituted for its AML data.

    python -m experiments.decomposition_paul15

The myeloid lineage of `paul15` replaces the healthy donor, and the erythroid lineage the patient.
"""

import pandas as pd
from matplotlib.figure import Figure

import jaxbasis as jb
from experiments import harness

BASIS_COUNT = 5  # as in the paper
LINEAGES = ("myeloid", "erythroid")
MARKERS = {"myeloid": ["Mpo", "Elane", "Ctsg", "Irf8"], "erythroid": ["Klf1", "Car1", "Car2", "Ermap"]}


def fit_lineages():
    cells = jb.datasets.paul15()
    for key in ("pseudotime", "cell_weights"):
        cells.obsm[key] = pd.DataFrame(cells.obsm[key]).set_axis(cells.obs_names).set_axis(LINEAGES, axis="columns")
    return jb.decompose(cells, BASIS_COUNT, time="pseudotime", lineages="cell_weights")


def find_marker_basis(fit, lineage):
    """Return the basis on which the markers of `lineage` have the largest mean weight in that lineage."""
    return fit.weights.loc[MARKERS[lineage], lineage].mean("gene").to_series().idxmax()


def summarize_findings(fit, comparison, pairs, enrichment):
    correct_count = sum((comparison.loc[genes, "higher"] == lineage).sum() for lineage, genes in MARKERS.items())
    degrees = pairs[["gene_a", "gene_b"]].stack().value_counts()
    findings = {
        "Genes that differ, at a false discovery rate of 5%": f"{comparison['changed'].sum()} of {len(comparison)}",
        "Most disrupted": ", ".join(comparison.index[:8]),
        "Known markers that are higher in their own lineage": f"{correct_count} of {sum(map(len, MARKERS.values()))}",
        "Pairs of transcription factors that gain, lose co-regulation": ", ".join(
            str((pairs["coregulation"] == kind).sum()) for kind in ("gained", "lost")
        ),
        "Hubs of that network, with their pairs": ", ".join(
            f"{gene} ({degree})" for gene, degree in degrees.head(4).items()
        ),
    }
    for lineage in LINEAGES:
        basis = find_marker_basis(fit, lineage)
        top_row = enrichment.table.query("ranking == @basis and condition == @lineage").iloc[0]
        name = top_row["gene_set"].removeprefix("HALLMARK_").replace("_", " ").lower()
        findings[f"Top pathway of the {lineage} markers' basis"] = (
            f"{basis}: {name}, false discovery rate {top_row['fdr']:.1g}"
        )
    return pd.DataFrame(findings.items(), columns=["Measure", "Result"])


def draw_figure_1(fit):
    figure = Figure((12, 5), layout="constrained")
    for axes, genes in zip(figure.subplots(2, 4), MARKERS.values(), strict=True):
        for ax, gene in zip(axes, genes, strict=True):
            jb.plot.gene_fit(fit, gene, ax=ax)
    return figure


def draw_figure_3(fit, transcription_factors):
    figure = Figure((11, 9), layout="constrained")
    distance_axes, (weight_ax, basis_ax) = figure.subplots(2, 2)
    for ax, lineage in zip(distance_axes, LINEAGES, strict=True):
        jb.plot.distances(fit, LINEAGES, lineage, transcription_factors, ax=ax)
    jb.plot.weight_shares(fit, LINEAGES, LINEAGES[1], transcription_factors, ax=weight_ax)
    jb.plot.bases(fit, ax=basis_ax)
    return figure


def draw_figure_5(pairs, comparison):
    figure = Figure((7.5, 6), layout="constrained")
    jb.plot.network(pairs, comparison, ax=figure.subplots())
    return figure


def draw_figure_8(enrichment):
    rankings = enrichment.table["ranking"].unique()
    figure = Figure((13, 2.3 * -(-len(rankings) // 2)), layout="constrained")
    for index, ranking in enumerate(rankings, 1):
        jb.plot.pathways(enrichment, ranking, ax=figure.add_subplot(-(-len(rankings) // 2), 2, index))
    return figure


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        fit, transcription_factors = fit_lineages(), jb.datasets.path("gene_sets/mm_mgi_tfs.txt")
        comparison = jb.compare(fit, *LINEAGES)
        pairs = jb.changed_pairs(fit, comparison, transcription_factors)
        enrichment = jb.enrich(fit, jb.datasets.path("gene_sets/h.all.v7.0.symbols.gmt"), comparison)

        experiment.write_table("paul15_disruption", comparison.reset_index())
        experiment.write_table("paul15_pairs", pairs)
        experiment.write_table("paul15_pathways", enrichment.table)
        experiment.write_summary("paul15", summarize_findings(fit, comparison, pairs, enrichment))
        experiment.write_figure("paul15_figure_1", draw_figure_1(fit))
        experiment.write_figure("paul15_figure_3", draw_figure_3(fit, transcription_factors))
        experiment.write_figure("paul15_figure_5", draw_figure_5(pairs, comparison))
        experiment.write_figure("paul15_figure_8", draw_figure_8(enrichment))
