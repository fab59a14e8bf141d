import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import ivim
from napari_voxelwise.ivim.engine.car_prior import APART, FIELD_ROWS, lay_out
from napari_voxelwise.ivim.engine.curves import gather
from napari_voxelwise.ivim.engine.problem import Problem, neighbour_table
from napari_voxelwise.parallel import Pool


@given(st.tuples(*[st.integers(2, 60)] * 2, st.integers(1, 4)), st.floats(0.02, 1), st.integers(0))
def test_neighbours_lie_where_the_kernel_looks_and_lanes_never_meet(shape, filled, seed):
    ivim.warm_up()
    mask = np.random.default_rng(seed).random(shape) < filled
    mask[0, 0, 0] = True
    series = ivim.Series(np.ones((*shape, 2)), [0, 500], np.eye(4))
    with Pool(1) as pool:
        curves = gather(series, mask, np.ones(2, bool), pool)
    table = neighbour_table(curves)
    assert (table >= 0).sum() == sum(
        (mask & np.roll(np.pad(mask, 1), (dx, dy), (0, 1))[1:-1, 1:-1, 1:-1]).sum()
        for dx in (-1, 0, 1)
        for dy in (-1, 0, 1)
        if dx or dy
    )
    for layout in lay_out(Problem(curves, (), neighbours=table)):
        block, lane = np.divmod(layout.slots, 16)
        for reach, other in zip(layout.reach.T, table[layout.span].T, strict=True):
            there, row = np.divmod(reach[block] + lane, FIELD_ROWS * 16)
            expected = layout.slots[other[other >= 0] - layout.span.start]
            assert ((there * 16 + row)[other >= 0] == expected).all()
        touched = np.column_stack([np.arange(len(table)), table])[layout.span].ravel()
        # Blocks that are updated together touch no voxel twice.
        group = block // (APART * layout.together) * APART + block % APART
        pairs = np.column_stack([np.repeat(group, 9), touched])[touched >= 0]
        assert len(np.unique(pairs, axis=0)) == len(pairs)
