"""A reduction is what becomes of the pairs' values. It keeps a state for a job's rows.

Arguments                                       what the host passes
start(reduction, DTYPE, PLAN)                   the state before any pair
add(reduction, state, job, pairs, PLAN)         the state after these, and each value's weight
finish(reduction, state, job, PASS, PLAN)       stores it; each of the two passes has its own
merge(reduction, layout, segment, first, PLAN)  joins the stored states, for FEW rows
scale(reduction, segment)                       with a gradient: what multiplies the weights
doubts(reduction, job, i, t)                    if it has any: which fast pairs must be exact
MIRRORS       whether it serves (j, i) with (i, j), so that one triangle is enough
LEAVES_OUT    whether a pair of weight 0 has no gradient even where its distance is NaN
"""
