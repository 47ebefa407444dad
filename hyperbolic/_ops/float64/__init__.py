"""Float64 steps for the ops and layers that are written in PyTorch, with kernels for the CPU.

Each step is defined by a few lines of PyTorch, which run on a GPU and under torch.compile or a
transform. On a CPU those lines would spend most of their time on float64 copies of their inputs and
gradients. So an eager call there takes kernels that widen the numbers as they read them.

    eager.py        says when the kernels can run, calls them, and gives higher derivatives
    matmul.py       a matrix product
    combination.py  a linear combination of rows, with coefficients from their dot products
    lifting.py      points of either geometry on the hyperboloid, with their heights
    means.py        midpoints from weighted sums of lifted points
    planes.py       distances from lifted points to hyperplanes
"""
