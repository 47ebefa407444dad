"""Named cases for the optimisers' steps."""

from functools import partial

from tests.gpu.branches.common import CASES, DOUBLE
from tests.ops.test_steps import (
    assert_many_steps_agree,
    assert_points_stop_on_the_hyperboloid,
    assert_steps_agree,
)

CASES |= {
    "adam on the ball": partial(assert_steps_agree, "ball", "wide adam", 19, 70, sparse=True),
    "adam on many tensors": partial(
        assert_many_steps_agree, "ball", "adam", [(40, 8), (3, 4), (2, 12)]
    ),
    "euclidean adam": partial(assert_many_steps_agree, "euclidean", "adam", [(3, 700), ()]),
    "euclidean sgd": partial(assert_steps_agree, "euclidean", "sgd", 4, 3, DOUBLE),
    "sgd along geodesics": partial(assert_steps_agree, "geodesics", "sgd", 4, 3),
    "momentum with a time": partial(assert_steps_agree, "time first", "nesterov", 4, 5, DOUBLE),
    "points stop on the hyperboloid": assert_points_stop_on_the_hyperboloid,
}
