"""Triton's interpreter patches its language on every nested call, which is half of its time."""


def patch_once_per_launch():
    from triton.runtime.interpreter import InterpretedFunction

    launch, call, patched = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run(self, *arguments, **options):
        patched.clear()
        return launch(self, *arguments, **options)

    def nested_call(self, *arguments, **options):
        if self.fn.__module__ in patched:
            return self.rewrite()(*arguments, **options)
        patched.add(self.fn.__module__)
        return call(self, *arguments, **options)

    InterpretedFunction.run, InterpretedFunction.__call__ = run, nested_call
