"""Scores ten sentences of 6,000 words and one of 10,000, beside the `cdist` that it starts from."""

import resource
import time

import torch

from hyperbolic import probes

SHAPES, WIDTH = ((10, 6_000), (1, 10_000)), 768  # A shape is (sentences, words).


def random_sentence(length: int) -> probes.Sentence:
    parents = [-1, *(int(torch.randint(word, ())) for word in range(1, length))]
    words = (probes.Word("w", "_", "X", "_", {}, parent, "dep") for parent in parents)
    return probes.Sentence("1", tuple(words))


def measure(count: int, length: int) -> None:
    torch.manual_seed(0)
    print(f"{count} x {length:,} words")
    sentences = [random_sentence(length) for _ in range(count)]
    probe, vectors = probes.StructuralProbe(WIDTH), torch.randn(count * length, WIDTH)
    works = {
        "the distances alone": lambda: [probe.answer(x).shape for x in vectors.split(length)],
        "the probe's scores": lambda: probes.score_probe(probe, vectors, sentences),
        "the chain's scores": lambda: probes.score_chain(sentences, probe.task),
    }
    for name, work in works.items():
        start = time.perf_counter()
        work()
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        print(
            f"{name:<22}{seconds:6.2f} s, the process's peak {peak.ru_maxrss * 1024 / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    for shape in SHAPES:
        measure(*shape)
