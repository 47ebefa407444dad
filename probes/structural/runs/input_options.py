"""How a treebank becomes trees and word vectors: choices that runs and sweeps share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hyperbolic.probes.errors import check_choice
from hyperbolic.probes.vectors.encoding import Encoding

CONTEXTS = "sentence", "document"


@dataclass(frozen=True, kw_only=True)
class InputOptions(Encoding):
    """`context` is what the model sees at once. `join_documents` makes one tree of a document."""

    context: str = "sentence"
    join_documents: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("context", self.context, CONTEXTS)


def stored_input_options(
    config: Mapping[str, Any], device_map: str | None = None, trust_remote_code: bool = False
) -> InputOptions:
    """That of a stored run. A folder may come from anyone, so it has no say in what is trusted."""
    encoding = config["encoding"]
    return InputOptions(
        dtype=encoding.get("dtype", InputOptions.dtype),
        start_token="auto" if "start_token" in encoding else "none",
        device_map=device_map,
        trust_remote_code=trust_remote_code,
        **{k: config[k] for k in ("cache_dtype", "context", "join_documents")},
    )
