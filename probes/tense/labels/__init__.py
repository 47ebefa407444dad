"""Labels each sentence with its main clause's tense, from its tree and its language's rules."""
