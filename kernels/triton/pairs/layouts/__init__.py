"""A layout says where the points of each segment are. A segment is a batch item or a sentence.

A kernel cuts each segment into blocks of LENGTH points, and numbers the blocks of all segments in
one sequence. A layout is a module with these names. The first three are for the host:

    Arguments       the number of segments, the number of rows, and the layout's arrays
    count_blocks    how many blocks there are, counting any that are empty
    sum_by_segment  adds a value for each block into one for each segment
    first_block     the number of a segment's first block
    segment_of      the segment that a block belongs to
    extent          a segment's first row, its points, its rows with padding, and if it is valid
    rows_of         the rows of some of a segment's points, and which of those were out of range

Lengths and indices lie on the device, where the host cannot check them without waiting. So each is
clamped, and one that was out of range makes its segment's results NaN.
"""
