"""Defines the options by which runs and sweeps turn a treebank into trees and word vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hyperbolic.probes.errors import check_choice
from hyperbolic.probes.vectors.encoding import Encoding

CONTEXTS = "sentence", "document"
SPACINGS = "auto", "written", "spaces"


@dataclass(frozen=True, kw_only=True)
class InputOptions(Encoding):
    """The options of `Encoding`, and those that say what text the model reads.

    Attributes:
        spacing: With "written", the model reads the text with the spacing that the treebank
            records, and with "spaces" it reads the words joined by spaces. "auto" is "written" for
            source code, and otherwise "spaces".
        context: The text that the model sees at once, which is a "sentence" or a "document".
        join_documents: Whether the sentences of each document are joined into one tree.
    """

    spacing: str = "auto"
    context: str = "sentence"
    join_documents: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("spacing", self.spacing, SPACINGS)
        check_choice("context", self.context, CONTEXTS)


def stored_input_options(
    config: Mapping[str, Any], device_map: str | None = None, trust_remote_code: bool = False
) -> InputOptions:
    """Return the input options that a stored run's `config` records.

    `device_map` and `trust_remote_code` come from the caller, because a folder may come from anyone
    and must not decide what is trusted.
    """
    encoding = config["encoding"]
    return InputOptions(
        dtype=encoding.get("dtype", InputOptions.dtype),
        start_token="auto" if "start_token" in encoding else "none",
        window=encoding.get("window"),
        device_map=device_map,
        trust_remote_code=trust_remote_code,
        **{k: config[k] for k in ("cache_dtype", "spacing", "context", "join_documents")},
    )
