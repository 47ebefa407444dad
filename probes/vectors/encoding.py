"""The choices in how a model is loaded, and its vectors are made and stored."""

from dataclasses import dataclass

from hyperbolic.probes.errors import check_choice

DTYPES = "float32", "bfloat16", "float16", "auto"
CACHE_DTYPES = "float32", "bfloat16"
START_TOKENS = "auto", "none"


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """`dtype` is the model's; "auto" takes the one that it was saved in.

    With `start_token="auto"`, a decoder's input starts with its BOS, or else its EOS, token.
    `device_map` and `trust_remote_code` go to transformers.
    """

    dtype: str = "float32"
    cache_dtype: str = "float32"
    start_token: str = "auto"
    device_map: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, DTYPES)
        check_choice("cache_dtype", self.cache_dtype, CACHE_DTYPES)
        check_choice("start_token", self.start_token, START_TOKENS)
