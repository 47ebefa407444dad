"""Scores one sentence of 10,000 words, beside the `cdist` that it starts from."""

import resource
import time

import torch

from hyperbolic import probes

WORDS, WIDTH = 10_000, 768


def main() -> None:
    torch.manual_seed(0)
    parents = [-1, *(int(torch.randint(word, ())) for word in range(1, WORDS))]
    words = (probes.Word("w", "_", "X", "_", {}, parent, "dep") for parent in parents)
    sentences = [probes.Sentence("1", tuple(words))]
    probe, vectors = probes.StructuralProbe(WIDTH), torch.randn(WORDS, WIDTH)
    works = {
        "the distances alone": lambda: probe.answer(vectors),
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
    main()
