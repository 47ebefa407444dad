"""A geometry gives each point x a stand-in p and a scale a, such that t = |p_x - p_y|² a_x a_y.

before(space, norm2)                       a point's Scales, in float64
point(x, scales)                           some coordinates of p
pair(space, x_rows, y_rows, xx, yy, ...)   what `difference` needs to know of a close pair
difference(pair, x, y)                     some coordinates of p_x - p_y, with no cancellation
after(space, norm2, along, grad_log_a)     how the gradients of p and log a make those of x and c
"""
