"""A geometry gives each point x a stand-in p and a scale a, such that t = |p_x - p_y|² a_x a_y.

before(space, norm2)                    a point's Scales, in float64
point(x, scales)                        some coordinates of p
after(space, norm2, along, grad_log_a)  how the gradients of p and log a make those of x and c
pair(space, xx, yy)                     what is known of a close pair from its squared norms
difference(pair, x, y)                  some coordinates of the vector s that measures it
exact(space, pair, s_length, ys)        its `Measured`, and the pair whose s gives its gradient
STRETCHES    whether p is not x. Then p is rounded, so a fast pair's squared gap must reach the sum
             of the points' floors, and a close pair's gradient, which is of x, is summed apart.
"""
