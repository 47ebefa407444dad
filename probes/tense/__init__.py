"""Does a sentence vector know the tense of the main clause? After Bacon and Regier (2018)."""

from typing import TYPE_CHECKING

from hyperbolic.probes._lazy import load_on_first_use

if TYPE_CHECKING:
    from hyperbolic.probes.tense.demonstration import demo
    from hyperbolic.probes.tense.figure import draw_figure
    from hyperbolic.probes.tense.labels import DISTRACTORS, Labelled, Labels, label, label_sentence
    from hyperbolic.probes.tense.languages import LANGUAGES, Language, Rule
    from hyperbolic.probes.tense.outputs import load_results
    from hyperbolic.probes.tense.settings import PRESETS, Settings
    from hyperbolic.probes.tense.study import probe_table, run

__all__, __getattr__ = load_on_first_use(
    __name__,
    {
        "demonstration": "demo",
        "figure": "draw_figure",
        "labels": "DISTRACTORS Labelled Labels label label_sentence",
        "languages": "LANGUAGES Language Rule",
        "outputs": "load_results",
        "settings": "PRESETS Settings",
        "study": "probe_table run",
    },
)
