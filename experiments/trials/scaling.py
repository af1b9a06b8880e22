"""The cost of a fit at one size, once it has compiled."""

import jaxbasis as jb
from experiments.trials import paper_protocol
from experiments.trials.modules import time_call

PROTOCOL_STEPS = 100


def time_fits(genes, times, bases, seed):
    """The paper's protocol is stopped early, since only its rate is measured."""
    table = jb.simulate_trends(times, "easy", genes, seed=seed).table

    def fit_jaxbasis():
        return jb.decompose(table, bases, seed=seed, progress=False).n_steps

    def fit_protocol():
        return paper_protocol.fit_weights(table, seed, bases, PROTOCOL_STEPS)[1]

    rows = []
    for method, run_fit in {"jaxbasis": fit_jaxbasis, "protocol": fit_protocol}.items():
        run_fit()
        steps, seconds = time_call(run_fit)
        rows.append({"method": method, "steps": steps, "fit_seconds": seconds})
    return rows
