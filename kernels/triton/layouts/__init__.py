"""A layout says where a segment's points are. All pairs lie within a segment.

    Arguments; runs(segments, size, n)    on the host: how many runs of n points there are
    first_run(layout, segment, LENGTH)    the number of a segment's first run
    segment_of(layout, run, LENGTH)       the segment that has a run
    extent(layout, segment)               its first row, its count, its room, and is_sound
    rows_of(layout, segment, index)       some points' rows, and which of those were out of range

Lengths and indices live on the device, where the host cannot check them without waiting. Each is
clamped, and one that was out of range makes the results NaN.
"""
