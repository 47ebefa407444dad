"""`make gpu-check`, `gpu-check-hard` and `gpu-tune`, which docs/gpu-checks.md describes.

    basic, hard, tune   the jobs of each command
    timings             compiles and times the works of bench/gpu_works.py
    session             one run of a command: its device, its log and its summary
    workers             processes that run jobs, each for one back end
    modules             builds the compiled modules, unless they were built beforehand

Every job takes the device first. In a rehearsal that is "cpu", where Triton is interpreted, CUDA is
emulated, and sizes are small.
"""
