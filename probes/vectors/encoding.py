"""Defines the options for loading a model, and for making and storing its vectors."""

from dataclasses import dataclass

from hyperbolic.probes.errors import InputError, check_choice, option

DTYPES = "float32", "bfloat16", "float16", "auto"
CACHE_DTYPES = "float32", "bfloat16"
START_TOKENS = "auto", "none"
# BERT's embeddings of late positions spoil the syntax in its vectors, so by default it reads less
# than it can. RoBERTa does best with its longest window. docs/guides/models.md has the figures.
BERT_WINDOW = 256
_MIN_WINDOW = 16  # This leaves room for text beside any model's special tokens.


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The options for loading a model, and for making and storing its vectors.

    Attributes:
        dtype: The dtype in which the model runs: "float32", "bfloat16", "float16", or "auto" for
            the dtype in which it was saved.
        cache_dtype: The dtype of the cached vectors: "float32", or "bfloat16" for half the size.
        start_token: With "auto", a decoder whose tokenizer puts nothing before a sentence gets its
            BOS token there, or else its EOS token. With "none", nothing is added.
        window: The most pieces that the model reads at once, including its special tokens. Longer
            text goes through overlapping windows. None means as many as the model can read, but
            256 at most for BERT.
        device_map: The device map for transformers. "auto" spreads the model over the GPUs and the
            CPU.
        trust_remote_code: Whether the code that comes with a model may run.
    """

    dtype: str = "float32"
    cache_dtype: str = "float32"
    start_token: str = "auto"
    window: int | None = None
    device_map: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, DTYPES)
        check_choice("cache_dtype", self.cache_dtype, CACHE_DTYPES)
        check_choice("start_token", self.start_token, START_TOKENS)
        if self.window is not None and self.window < _MIN_WINDOW:
            raise InputError(
                f"{option('window')} must be at least {_MIN_WINDOW} pieces, got {self.window}"
            )
