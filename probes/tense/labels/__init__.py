"""Each sentence's main-clause tense, from its tree and the rules of its language."""
