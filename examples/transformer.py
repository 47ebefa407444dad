"""Trains a small causal transformer on the hyperboloid, and its Euclidean twin, on characters.

    python examples/transformer.py TEXT_FILE

The file may be compressed. The networks have the same shape, optimiser and batches, and a
`Geometry` lists all that differs. The last tenth of the text is held out.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from hyperbolic import lorentz
from hyperbolic.nn import KeyValueCache, LorentzAttention, LorentzLinear
from hyperbolic.probes import InputError
from hyperbolic.probes.data.textfile import GB, Limit, open_input

WIDTH, HEADS, BLOCKS, ROTARY_BASE = 128, 4, 3, 10000
TOKENS_IN_A_STEP, LEARNING_RATE, TEMPERATURE = 2048, 6e-3, 0.7
MOST_READ, MOST_SCORED, SAMPLED = 10_000_000, 100_000, 200  # These count characters.
RARE = "\N{REPLACEMENT CHARACTER}"  # It stands for those that are fewer than 1 in 100,000.


class EuclideanAttention(nn.Module):
    """The twin of `LorentzAttention`, with the same rotary positions and learned scales."""

    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (
            nn.Linear(features, features) for _ in range(4)
        )
        self.heads, self.log_scale = heads, nn.Parameter(torch.zeros(heads, 1, 1))

    def forward(self, x: Tensor, is_causal: bool) -> Tensor:
        q, k, v = (
            layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        half = q.shape[-1] // 2
        rates = ROTARY_BASE ** (torch.arange(half, device=x.device) / -half)
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * rates
        cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles, angles], -1).sin()
        q, k = (points * cos + points.roll(half, -1) * sin for points in (q, k))
        out = scaled_dot_product_attention(q * self.log_scale.exp(), k, v, is_causal=is_causal)
        return self.output(out.transpose(1, 2).flatten(2))


class Geometry(NamedTuple):
    linear: Callable[[int, int], nn.Module]
    attention: Callable[[int, int], nn.Module]
    add: Callable[[Tensor, Tensor, int], Tensor]  # adds a branch to a stream of so many terms


GEOMETRIES = {
    "euclidean": Geometry(nn.Linear, EuclideanAttention, lambda x, y, terms: x + y),
    # With this weight the stream is a running mean, in which each term counts alike, as in a sum.
    "lorentz": Geometry(
        LorentzLinear,
        partial(LorentzAttention, rotary_base=ROTARY_BASE),
        lambda x, y, terms: lorentz.residual(x, y, 1 / terms),
    ),
}


class Transformer(nn.Module):
    """Any vector is a point's space coordinates, so torch's embedding, norm and GELU serve both."""

    def __init__(self, geometry: Geometry, alphabet: int) -> None:
        super().__init__()
        linear, self.add = geometry.linear, geometry.add
        self.embedding = nn.Embedding(alphabet, WIDTH)
        self.blocks = nn.ModuleList(
            nn.ModuleList([
                nn.LayerNorm(WIDTH), geometry.attention(WIDTH, HEADS), nn.LayerNorm(WIDTH),
                nn.Sequential(linear(WIDTH, 4 * WIDTH), nn.GELU(), linear(4 * WIDTH, WIDTH)),
            ])
            for _ in range(BLOCKS)
        )  # fmt: skip
        self.logits = nn.Sequential(nn.LayerNorm(WIDTH), linear(WIDTH, alphabet))

    def forward(self, tokens: Tensor, caches: list[KeyValueCache] | None = None) -> Tensor:
        x = self.embedding(tokens)
        for at, (norm, attention, second_norm, feed_forward) in enumerate(self.blocks):
            options = {"cache": caches[at]} if caches else {}
            x = self.add(x, attention(norm(x), is_causal=True, **options), 2 * at + 1)
            x = self.add(x, feed_forward(second_norm(x)), 2 * at + 2)
        return self.logits(x)


def read_tokens(path: Path, context: int) -> tuple[Tensor, Tensor, list[str]]:
    """Return the tokens to train on, the held-out ones, and the character of each token."""
    lines, length = [], 0
    with open_input(path, Limit("a text", 64 * GB)) as file:
        for _, line in file.lines():
            lines.append(line + "\n")
            if (length := length + len(line) + 1) >= MOST_READ:
                break
    text = "".join(lines)[:MOST_READ]
    if len(text) < (least := 10 * (context + 1)):
        raise InputError(
            f"{path} has {len(text):,} characters, but a context of {context:,} needs {least:,}: "
            "give a longer text, or a smaller --context"
        )
    end = len(text) - len(text) // 10
    common = {letter for letter, count in Counter(text[:end]).items() if count >= end / 100_000}
    alphabet = [RARE, *sorted(common - {RARE} | {"\n"})]
    number = {letter: at for at, letter in enumerate(alphabet)}
    tokens = torch.tensor([number.get(letter, 0) for letter in text])
    return tokens[:end], tokens[end:], alphabet


def loss_of(model: nn.Module, windows: Tensor) -> Tensor:
    """Return the mean loss of guessing each next token of the windows (batch, context + 1)."""
    return cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def step(model: nn.Module, optimizer: torch.optim.Optimizer, windows: Tensor) -> None:
    optimizer.zero_grad()
    loss_of(model, windows).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def train(model: nn.Module, tokens: Tensor, context: int, steps: int, seed: int) -> float:
    """Train the model, and return the mean time of a step, in seconds."""
    windows, batch = tokens.unfold(0, context + 1, 1), max(TOKENS_IN_A_STEP // context, 1)
    order = torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    start = time.perf_counter()
    for at, chosen in enumerate(torch.randint(len(windows), (steps, batch), generator=order)):
        # The rate rises for a tenth of the steps, and then falls to 0.
        fraction = min(10 * (at + 1) / steps, (steps - at) / (0.9 * steps), 1)
        optimizer.param_groups[0]["lr"] = fraction * LEARNING_RATE
        step(model, optimizer, windows[chosen])
    return (time.perf_counter() - start) / steps


@torch.no_grad()
def held_out_loss(model: nn.Module, tokens: Tensor, context: int) -> float:
    """Return the mean loss on windows that are spread evenly over the tokens."""
    windows = tokens.unfold(0, context + 1, context * max(len(tokens) // MOST_SCORED, 1))
    batches = windows.split(max(TOKENS_IN_A_STEP // context, 1))
    return sum(len(batch) * loss_of(model, batch).item() for batch in batches) / len(windows)


@torch.no_grad()
def sample(model: Transformer, prompt: list[int], count: int, context: int) -> list[int]:
    """Continue the prompt, one token at a time."""
    tokens, caches = [*prompt], []
    for _ in range(count):
        new = tokens[-1:]
        if not caches or caches[0].length >= context:  # The model knows no longer context.
            new, caches = tokens[-max(context // 2, 1) :], [KeyValueCache() for _ in model.blocks]
        logits = model(torch.tensor([new]), caches)[0, -1]
        tokens.append(torch.multinomial(torch.softmax(logits / TEMPERATURE, -1), 1).item())
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--context", type=int, default=256, help="the characters in a window")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.steps, args.context) < 1:
        parser.error("--steps and --context must be at least 1")

    tokens, held_out, alphabet = read_tokens(args.text, args.context)
    print(f"{len(tokens):,} characters to train on, in an alphabet of {len(alphabet)}", flush=True)
    models = {}
    for name, geometry in GEOMETRIES.items():
        torch.manual_seed(args.seed)
        models[name] = model = Transformer(geometry, len(alphabet))
        seconds = train(model, tokens, args.context, args.steps, args.seed)
        loss = held_out_loss(model, held_out, args.context)
        print(f"{name}: held-out loss {loss:.3f} nats, {1e3 * seconds:.1f} ms a step", flush=True)
    written = sample(models["lorentz"], [alphabet.index("\n")], SAMPLED, args.context)
    print("The Lorentz model writes:", "".join(alphabet[token] for token in written), sep="\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # The terminal may lack a character of the text.
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(str(error))
