"""A target is what a pair is compared with.

Arguments; STATS                          what the host passes; how many stats a point gains
LEAVES_OUT                                for a loss: whether a target can be negative
prepare(target, segment, first, PLAN)     stores those stats for FEW points
start(job, first_column, PLAN)            a cursor, for the tile at that column
read(target, cursor, job, place, ...)     the targets of (i, j) and, if symmetric, of (j, i)
advance(cursor, job, first_column, PLAN)  the cursor for the tile after that one
"""
