"""Counts the instructions that the GPU kernels would issue on sm_90, with no GPU.

works            the calls that are counted
on_triton        for one call: the binaries that it launches, and a run of their source
on_cuda
sampling         which programs of a launch are run
sites            ties the two together, by file, line and callers
machine_code     a binary's blocks and loops
counting         each block's instructions, times how often its source ran
host             torch's own launches, and the host's time
measurement      a row of the table, and the loops behind it
"""
