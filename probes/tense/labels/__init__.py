"""Each sentence's main-clause tense, from its tree and the rules of its language."""

# This was the module of these names, where scripts and pickles still look for them.
from hyperbolic.probes.tense.labels.main_clause import (
    DISTRACTORS,
    Labelled,
    Labels,
    label,
    label_sentence,
)
