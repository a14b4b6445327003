"""PGMax's side of `benchmarks/networks.py`. It runs in an environment of its own:

    pip install jax==0.4.30 jaxlib==0.4.30 numba scipy && pip install --no-deps pgmax==0.6.1

Reads a job as JSON on standard input, and prints the seconds and the marginals.
"""

import json
import sys
import time

import jax
import numpy as np
from pgmax import factor, fgraph, infer, vgroup

job = json.load(sys.stdin)
sizes, observed = np.array(job["sizes"]), np.array(job["observed"])
variables = vgroup.NDVarArray(num_states=sizes, shape=sizes.shape)
graph = fgraph.FactorGraph(variable_groups=variables)
for scope, values in job["factors"]:
    table = np.array(values)
    rows, logs = np.argwhere(table), np.log(table[table > 0])
    graph.add_factors(factor.EnumFactor([variables[v] for v in scope], logs, factor_configs=rows))
solver = infer.build_inferer(graph.bp_state, backend="bp")
agrees = (observed[..., None] < 0) | (observed[..., None] == np.arange(sizes.max()))
evidence = np.where(agrees, 0.0, -100.0)


@jax.jit
@jax.vmap
def marginals(case):
    arrays = solver.init(evidence_updates={variables: case})
    arrays = solver.run(arrays, num_iters=job["iterations"], damping=0.5, temperature=1.0)
    return infer.get_marginals(solver.get_beliefs(arrays))[variables]


times = []
for _ in range(4):
    start = time.perf_counter()
    found = np.asarray(marginals(evidence))
    times.append(time.perf_counter() - start)
flat = found[:, np.arange(sizes.max()) < sizes[:, None]]
json.dump({"seconds": min(times[1:]), "marginals": flat.tolist()}, sys.stdout)
