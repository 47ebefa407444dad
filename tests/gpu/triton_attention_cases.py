"""Named cases, as in branches/, for Triton's attention.

Float64 would hide any fault of the float32 kernels, so each case also says how many rows it takes.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import torch

from hyperbolic import lorentz
from hyperbolic.kernels import tuning
from tests.ops.attention_samples import (
    DOUBLE,
    arguments,
    assert_within_a_percent,
    assert_within_contract,
    both_ways,
    cloud,
)
from tests.ops.samples import assert_near, both_passes


@contextmanager
def retaken_rows():
    """Give a list that receives, for each pass in float32, how many rows it takes again."""
    from hyperbolic.kernels.triton.ops.attention import Pass

    counts, list_retakes = [], Pass.list_retakes

    def counting(self, *given):
        list_retakes(self, *given)
        counts.append(int(self.problem.retakes[:, self.rows].sum()))

    with mock.patch.object(Pass, "list_retakes", counting):
        yield counts


def assert_retakes(expected, tensors, check=assert_within_contract, **options):
    with retaken_rows() as counts:
        check(tensors, **options)
    assert counts == expected


def near(heads, count, width):
    return cloud(heads, count, width, radius=1)


def attention_of_grouped_heads_across_tiles():
    x = near(2, 67, 20), near(1, 70, 20), near(1, 70, 5)
    assert_retakes([0, 0], arguments(*x), score="distance", is_causal=True)


def attention_in_the_narrower_tiles_of_other_cards():
    with tuning.override(tuning.estimate((8, 0), multiprocessors=108)):
        assert_retakes([0, 0], arguments(*near(1, 105, 6).chunk(3, 1)), is_causal=True)


def attention_of_wide_points_under_a_transposed_bias():
    x = near(1, 5, 70), near(1, 7, 70), near(1, 7, 130)
    assert_retakes([0, 0], arguments(*x, torch.randn(7, 5).T))


def attention_with_a_few_far_queries():
    """The keys' gradient is then the sum of a part in float32 and a part in float64."""
    q, k, v = near(2, 9, 4), near(1, 40, 4), near(1, 40, 4)
    q[1, 2::3] = 300 * torch.nn.functional.normalize(q[1, 2::3], dim=-1)
    assert_retakes([3, 3], arguments(q, k / 100, v), is_causal=True)


def attention_whose_gradients_alone_need_float64():
    """Only the second head's values are a tight cluster."""
    v = torch.cat([near(1, 9, 4), cloud(1, 9, 4, radius=1, spread=1e-4)])
    assert_retakes([0, 6], arguments(near(2, 6, 4), near(2, 9, 4), v))


def attention_of_close_and_coincident_pairs():
    k = cloud(1, 8, 3, radius=2)
    q = torch.cat([k[:, :3], k[:, 3:6] * (1 + 1e-6), near(1, 2, 3) / 10], 1)
    assert_retakes([6, 6], arguments(q, k, near(1, 8, 3)), score="distance")


def attention_between_two_far_clusters():
    """A query's gradient is tiny here, beside what the rounding of its logits' gradients leaves."""
    k, v = (cloud(1, 30, 9, radius=6, spread=spread) for spread in (1e-3, 1e-4))
    tensors = arguments(cloud(1, 12, 9, radius=3), k, v)
    (_, grad_q, *_), (_, right, *_) = both_ways(tensors, score="distance")
    assert_near(grad_q, right, 1e-3)


def attention_in_float64():
    q, k, v = cloud(1, 15, 3, radius=3, spread=1e-3).chunk(3, 1)
    assert_retakes([], arguments(q, k, v, dtype=DOUBLE), score="distance")


def attention_in_half_precision():
    x = near(1, 5, 8), near(1, 9, 8), near(1, 9, 8)
    assert_retakes([0, 0], arguments(*x, dtype=torch.bfloat16), assert_within_a_percent)


def attention_with_a_row_that_sees_nothing():
    x = [t.float() for t in near(3, 6, 3)]
    mask = torch.ones(6, 6, dtype=torch.bool).tril(-1)
    with retaken_rows() as counts:
        out, grad_q, *_ = both_passes(partial(lorentz.attention, attn_mask=mask), x)
    assert counts == [0, 0]
    assert not torch.cat([out[0], grad_q[0]]).any()
    torch.testing.assert_close(out[1], x[2][0])


def attention_in_splits_has_the_bits_of_one_program():
    """Three queries have a program for each run of keys, and seventy do not."""
    q, k, v = (near(1, count, 4).float() for count in (70, 150, 150))
    q[0, 1] *= 1000
    with tuning.override(replace(tuning.H100, attention_run=64)), retaken_rows() as counts:
        assert torch.equal(lorentz.attention(q[:, :3], k, v), lorentz.attention(q, k, v)[:, :3])
    assert counts == [1, 1]


_FUNCTIONS = [
    attention_of_grouped_heads_across_tiles,
    attention_in_the_narrower_tiles_of_other_cards,
    attention_of_wide_points_under_a_transposed_bias,
    attention_with_a_few_far_queries,
    attention_whose_gradients_alone_need_float64,
    attention_of_close_and_coincident_pairs,
    attention_between_two_far_clusters,
    attention_in_float64,
    attention_in_half_precision,
    attention_with_a_row_that_sees_nothing,
    attention_in_splits_has_the_bits_of_one_program,
]
CASES = {function.__name__.replace("_", " "): function for function in _FUNCTIONS}
