"""A geometry gives each point x an image p in the ball and a scale a, so that t = gap² a_x a_y.

The pair engine knows distances only through that formula. A geometry is a module with these names:

    P_IS_X           whether p is x itself; `pairs/plan.py` says what follows if it is not
    scales_of        a point's a, and whether the fast pass can take it, from its squared norm
    point            some coordinates of p
    point_gradients  how the gradients of p and log a make those of x and c

A close pair is near if float32 can measure it, from the differences of its coordinates:

    near_pair        its `NearPair`, from each point's a and what rounding took from that
    near_difference  some coordinates of the gap of p, divided by `p_per_x`

Any other is exact, and is measured in float64 by a vector s, which is short for close points:

    pair             what is known of the pair from its two squared norms
    difference       some coordinates of s
    exact            the `ExactPair` from |s| and y · s, and the pair whose s gives the gradient
"""
