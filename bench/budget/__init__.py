"""Counts the instructions and the memory traffic of the GPU kernels on sm_90, with no GPU.

A call's binaries give the instructions of each loop and branch. Its source, run on the CPU on the
same inputs, gives how often each is taken. Line information ties the two together.

    works                   the calls that are counted
    on_triton, on_cuda      one call on one back end, by way of:
      hosting                 the back end on CPU tensors
      *_launches, *_builds    the binaries
      *_trips                 the run of the source
      triton_memory           Triton's loads and stores, and the values that a sample leaves unknown
      triton_batches          many of Triton's programs at once
      sampling                which programs of a launch run
      host                    the launches, and the host's time
    sites                   a statement and its callers
    machine_code            a binary's blocks and loops
    counting                how often each block is issued
    measurement, table      the results
"""
