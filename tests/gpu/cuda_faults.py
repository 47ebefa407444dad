"""A fault for each branch of the CUDA kernels, written as in `faults.py`."""

CUDA = {
    "two sets": [
        ("cuda/sweep.h", "sums[r][k] += «(u[e] - v[e]) → (u[e] + v[e])» * (u"),
        ("cuda/sweep.h", "= «2» * grad_d[r] * (slope"),
        ("cuda/sweep.h", "grad_log_a_[r] += «grad_d[r]» *"),
        ("cuda/sweep.h", "grad_c += «grad_d[r]» * slope"),
        ("cuda/sweep.h", "grad_p(0)[at] = «Packet<T>{} → Packet<T>{1}»;"),
        ("cuda/sweep.h", "sums[r][e] += «weight» *"),
        ("cuda/reductions/write.h", "visit.j] = «visit.value»;"),
        ("cuda/targets/incoming.h", "return «grad.forward(i, j)»; }"),
        ("cuda/panel.h", "held_[n][e] = «start[n * kStep + e] → 2 * start[n * kStep + e]»;"),
        ("cuda/points.h", "of_grad_p * grad_p[e] + «of_x» *"),
        ("cuda/points.h", "return lane == 0 ? «joined.grad_c» : 0;"),
        ("cuda/sums.h", "p.grad_c[segment] + «grad_c» :"),
        ("cuda/sums.h", "grad_c : «grad_c»;"),
        ("layouts/padded.h", "return «uint32_t(slot) → 0» / uint32_t("),
        ("geometries/ball.h", "return {1, «2» * c * grad_c_norm2"),
        ("cuda/pairs.h", "if («!p.is_symmetric() → false»)"),
        ("cuda/memory.h", "at + i < width ? «row[at + i]» : 0;"),
        ("cuda/memory.h", "row[at + i] = «packet[i]»;"),
        ("cuda/memory.h", "total += «value * value → 0.5 * value * value»;"),
        ("formulas/pairs.h", "(t * slope - «Real(0.5)» * d)"),
    ],
    "one set across blocks": [
        ("cuda/targets/incoming.h", "+ «grad.backward(i, j)»;"),
        ("cuda/sweep.h", "(squared ? «2» : 1)"),
        ("cuda/pairs.h", "(«0.5» * sums.grad_c"),
        ("cuda/panel.h", "reinterpret_cast<const Packet<T>*>(start + «n * kStep → 0»);"),
        ("cuda/sums.h", "own.grad_c + «per_warp[warp].grad_c»"),
        (
            "cuda/memory.h",
            "if (is_whole_packet(row + at, width - at)) return *reinterpret_cast<const Packet<T>*>(row + «at → 0»);",
        ),
        ("cuda/memory.h", "*reinterpret_cast<Packet<T>*>(row + «at → 0») = packet;"),
    ],
    "wide points": [
        ("cuda/sweep.h", "if («chunks_ > 1 → false») stage_rows"),
        ("cuda/sweep.h", "is_last ? 0 : «chunk_at(turn + 1) → 0»,"),
        ("cuda/sweep.h", "turn : «2 * (chunks_ - 1) - turn → chunks_ - 1»;"),
    ],
    "few rows share their columns": [
        ("cuda/points.h", "grad_p[e] += «part[e]»;"),
        ("cuda/points.h", "work.grad_log_a[«share → 0» * work.positions"),
        ("cuda/pairs.h", "work.shares ? «shares[threadIdx.x] → shares[0]» :"),
        ("cuda/pairs.h", "Layout(p, «in_y / runs → 0»)"),
        ("cuda/sweep.h", "work_.y, «tile.first_column → 0», tile.columns);"),
    ],
    "small curvature": [("formulas/pairs.h", "«t» * root_of(t) * series")],
    "flat space": [("formulas/pairs.h", "«Value(kLeastRoot) → Value(0)», square_root(value)")],
    "float64 pairs": [("cuda/memory.h", "add(«value * value → 0.5 * value * value»);")],
    "tiny gaps": [
        ("cuda/points.h", "? «FastRange<T>::kTinyGap2 → 0» : 0;"),
        ("cuda/sweep.h", "+= «grad.at(x, y).x»;"),
        ("formulas/pairs.h", "grad.gap / («scale → Real(1)» * gap));"),
        ("cuda/reductions/write.h", "= «T(visit.value)»;"),
        ("formulas/real.h", "return «square_root(sum)» / scale;"),
    ],
    "floored points": [
        ("cuda/sweep.h", "exact_sums().grad_c += «grad.c»;"),
        ("cuda/sweep.h", "exact_grad_log_a[i] += «grad.log_a»;"),
        ("cuda/sweep.h", "__shfl_sync(~0u, «term.weight», 0);"),
        ("geometries/ball.h", "slope = select(margin <= 0, «Real(0) → Real(1)», Real(1));"),
        ("geometries/ball.h", "select(margin <= 0, «margin» + 0 * floor"),
        ("formulas/radial.h", "select(is_floored, «z → Real(1)», Real(1));"),
        ("formulas/radial.h", "select(is_floored, «z» + 0 * a"),
    ],
    "points outside the ball": [
        ("cuda/panel.h", "v[e] = a_ == 0 ? «0 → v[e]» :"),
        ("cuda/points.h", "{norm2, 0, 0, «T(INFINITY) → T(0)»};"),
        ("cuda/sweep.h", "kLeavesOut && «weight == 0 → false») return;"),
        ("cuda/points.h", "(«of_x == 0 → false» ? 0 : x[e])"),
        ("geometries/ball.h", "if («grad_log_a == 0 → false») return"),
    ],
    "stored targets": [
        ("cuda/sweep.h", "is_fast) loss += «term.loss»;"),
        ("cuda/points.h", "i < «segment.room → segment.count») {"),
        ("cuda/panel.h", "is_point_ ? floor_ : «T(NAN) → T(0)»;"),
        ("cuda/targets/stored.h", "«T(stored.backward(i, j))»}"),
        (
            "layouts/padded.h",
            "p.lengths ? «clamp(p.lengths[segment], 0, p.x.size[1]) → p.x.size[1]» :",
        ),
        ("reductions/loss.h", "residual : «sign(residual)»;"),
        ("reductions/loss.h", "return {select(target < 0, «Real(0) → term.loss», term.loss)"),
        ("cuda/sums.h", "*p.loss.at<T>(0, 0, segment) = «loss»;"),
    ],
    "stored targets, l2": [("reductions/loss.h", "l2_ ? «side + side» : side")],
    "targets in other dtypes": [("cuda/targets/stored.h", "«T(stored.forward(i, j))»,")],
    "short trees": [
        ("reductions/loss.h", "return penalty(«visit.value»,"),
        ("cuda/targets/tree_paths.h", "== j ? «0 → 1»"),
        ("cuda/targets/tree_paths.h", "if («memory_.home[word] < lowest → true»)"),
        ("cuda/targets/tree_paths.h", "[word - is_backward][i] = «shallowest → word»;"),
        (
            "layouts/packed.h",
            "if («first_slot(p, middle, run) <= slot → first_slot(p, middle, run) < slot»)",
        ),
        ("layouts/packed.h", "clamp(«order[i] → start + i», start,"),
    ],
    "wide trees": [("cuda/sums.h", "*p.loss.at<T>(0, 0) = «total.loss»;")],
    "a tree across blocks": [
        ("cuda/targets/tree_paths.h", "lane == 0 ? «at_near → nearer» :"),
        ("cuda/tiles.h", "is_symmetric ? «rows.first / Shape::kColumns → 0» : 0"),
        ("cuda/tiles.h", "home_ + step : «tiles_ - 1 - step → step - (tiles_ - home_)»}"),
        ("cuda/targets/tree_paths.h", "lowest_after_ : «smaller(passed, whole) → passed»;"),
        ("cuda/targets/tree_paths.h", "to_edge[is_backward][i] = «lowest → INFINITY»;"),
    ],
    "more sentences than threads": [("cuda/sums.h", "segment += «kThreads → 2 * kThreads»)")],
    "a length out of range": [
        ("layouts/padded.h", "!p.lengths || «count == p.lengths[segment] → true»)")
    ],
    "a tree index out of range": [
        ("cuda/pairs.h", "|| «segment.has_point(own) → true»);"),
        ("layouts/packed.h", "&& «start + count == p.offsets[segment + 1] → true»)"),
    ],
    "a bad curvature": [("space.h", "::fabs(c) : «NAN → 1»;")],
    "a curvature on the device": [
        ("space.h", "c_address ? «*c_address → 0.5 * *c_address» : c_value;")
    ],
    "nearest": [
        ("cuda/reductions/nearest.h", "«root_of(visit.t)»);"),
        (
            "formulas/neighbours.h",
            "&& «heap[child] < heap[child + 1] → heap[child + 1].index == INFINITY») ++child;",
        ),
    ],
    "nearest in a long list": [
        (
            "formulas/neighbours.h",
            "if («!(offered < heap[child]) → heap[child].index < INFINITY») break;",
        )
    ],
    "nearest in shares": [
        ("cuda/reductions/nearest.h", "nearer < «p_.k → 1»);"),
        ("cuda/tiles.h", "end_(int64_t{tiles_} * («rows.share + 1 → 1») / shares)"),
    ],
    "nearest among close points and nan": [("formulas/neighbours.h", "key : «kLargest → T(0)»,")],
    "expmap0": [
        ("cuda/combination.h", "«wide_.template apply<kVectors>(g[e], x[e], y[e], s)»;"),
        ("cuda/rows.h", "p_.grad_c[own] = «grad.c»;"),
        ("cuda/rows.h", "gx += «g» * x"),
        ("formulas/radial.h", "select(use_series, «c» * series,"),
        ("formulas/radial.h", "«bend» / (length * length))"),
        ("formulas/radial.h", "select(use_series, «length» * length * series"),
        ("formulas/radial.h", "series, «bend» / c)"),
        ("formulas/radial.h", "«Real(1)», select(clipped, clip, tanh) / z);"),
        ("formulas/radial.h", "select(clipped, «clip», tanh)"),
        ("formulas/radial.h", "select(clipped, «Real(0) → Real(1)», 4"),
    ],
    "logmap0": [
        ("formulas/radial.h", "«Real(1)», log_1p(2 * z"),
        ("formulas/radial.h", "polynomial(zz, «1. / 3», 2. / 5"),
    ],
    "project": [("formulas/radial.h", "select(within, Real(1), «limit» / z)")],
    "dist0": [
        ("cuda/rows.h", "*p_.out.at<T>(0, own) = «op.forward(mix).x»;"),
        ("cuda/rows.h", "dots.x = «*p_.grad.at<T>(0, own)»;"),
        ("formulas/origin_ops.h", "select(length == 0, «Real(0) → Real(INFINITY)», unit"),
    ],
    "expmap": [
        ("cuda/rows.h", "collect(turn, «sum.high», own.high);"),
        ("formulas/two_point_ops.h", "«square_root((1 - step.slope) / zz)», k);"),
        ("formulas/two_point_ops.h", "k(«a» * step.scale)"),
    ],
    "mobius_add": [
        ("cuda/rows.h", "k_ = «op.k»;"),
        ("cuda/rows.h", "if (Traits::kTakesY && «p_.grad_y.given → false»)"),
        ("formulas/two_point_ops.h", "select(clipped, «ball.clip» * inverse_root("),
        ("formulas/two_point_ops.h", "-select(clipped, «Real(0.5)», Real(1))"),
        ("formulas/two_point_ops.h", "select(clipped, «Real(0.5)» * along / q"),
    ],
    "logmap": [("formulas/two_point_ops.h", "grad_u = «-along» * h_slope")],
    "dist": [("cuda/rows.h", "return «length_of(norm2, width, element)»;")],
    "matvec": [("formulas/origin_ops.h", "{0, «2» * grad_inner * inner.d_norm2}")],
    "matvec_tangent": [("formulas/origin_ops.h", "ball, «ball.tangent_clip → ball.clip»)")],
    "rows in float32": [
        ("cuda/combination.h", "«narrow_.template apply<kVectors>(g[e], x[e], y[e], s)»;"),
        ("cuda/rows.h", "return «1 - c * norms.xx → 1 + c * norms.xx»;"),
        ("cuda/rows.h", "return «square_root(norm2) → 2 * square_root(norm2)»;"),
    ],
    "huge rows": [("formulas/real.h", "norm2 < 1 ? 0x1p600 : «0x1p-600 → 1.0»;")],
    "rounding stays inside": [
        ("formulas/origin_ops.h", "shrink(«keep_inside(map.scale * length, ball) → Real(1)»)")
    ],
    "wide rows": [("cuda/rows.h", "total = «sum_lanes(part, lanes_) → part»;")],
    "exact pairs in several tiles": [
        ("cuda/sweep.h", "if (lane == owner) exact_pairs_ &= «exact_pairs_ - 1 → 0»;"),
        ("cuda/sweep.h", "column = «tile.first_column + j → j»;"),
        (
            "cuda/sweep.h",
            "if («!run_fast_tiles() → !run_fast_tiles() || walk_.tile().first_column > 0») break;",
        ),
        ("cuda/reductions/nearest.h", "«T(visit.root_t) → T(1)»);"),
    ],
    "a bushy tree across blocks": [
        (
            "cuda/targets/tree_paths.h",
            "is_before ? «depth(tile.first_column + near + 1) → near_depth» :",
        ),
        ("cuda/targets/tree_paths.h", "is_before ? «near_depth → far_depth» : far_depth"),
        (
            "cuda/targets/tree_paths.h",
            "at_far = smaller(at_far, «__shfl_up_sync(~0u, at_far, step) → at_far»);",
        ),
    ],
    "a tree shares its columns": [
        (
            "cuda/targets/tree_paths.h",
            "is_before ? «smaller(passed, whole) → passed» : lowest_before_;",
        ),
        (
            "cuda/targets/tree_paths.h",
            "lowest_after_ = «lowest_of(home_ + kColumns, tile.first_column) → INFINITY»;",
        ),
        (
            "cuda/targets/tree_paths.h",
            "lowest_before_ = «lowest_of(tile.first_column + kColumns + 1, home_ + 1) → INFINITY»;",
        ),
        ("cuda/pairs.h", "work.of_blocks[blockIdx.x] = «sums → Sums{}»;"),
    ],
    "many queries": [
        ("cuda/reductions/nearest.h", "= «reach(heap_->key) → reach(heap_->key) / 2»;"),
        ("cuda/reductions/nearest.h", "«tile.first_column + column → column»);"),
    ],
    "close rows": [
        ("cuda/rows.h", "kIsSingle<T> && «own.ss > 0x1p-10 * of.xx → true»;"),
        ("cuda/rows.h", "ss += «s * s → 2 * s * s»,"),
    ],
    "rows take turns": [
        ("cuda/rows.h", "own_gs = of.gx + «k_» * of.gy;"),
        ("cuda/rows.h", "if («turn == own_turn_ → true») own"),
        ("cuda/rows.h", "- lane_ + «turn → 0»);"),
        ("cuda/rows.h", "width = «has_row(turn) → has_row(turn + 1)» ?"),
    ],
    "a gradient whose terms cancel": [
        ("cuda/combination.h", "if («of_terms <= kMostCancellation * of_result → true» &&")
    ],
    "far out on the hyperboloid": [
        ("cuda/points.h", "exact[e] += «scale» * part[e];"),
        ("geometries/hyperboloid.h", "«kLeastShare → 0» * p_norm2"),
        ("geometries/hyperboloid.h", "grad_log_a - «stretch» * x_dot_grad_p"),
        ("formulas/hyperboloid_pair.h", "«g.c» * g.yy * per_spread"),
        ("formulas/hyperboloid_pair.h", "select(is_near, radial, «g.root_c → 0.» * ys)"),
    ],
    "one ray at radius 20": [
        ("geometries/hyperboloid.h", "+ «of.shift» * y)"),
        ("formulas/hyperboloid_ops.h", "of_y * «grad.shift», of_y}"),
    ],
    "close pairs near the hyperboloids origin": [("formulas/hyperboloid_pair.h", "«ratio» * (lift * ys_")],
    "long steps on the hyperboloid": [("formulas/hyperboloid_ops.h", "«sign(left)» * e.lost")],
    "lorentz_cone_energy": [("formulas/cones.h", "factored, forth - «back»)")],
    "softmax": [
        ("exclusions.h", "if («own.skipped != nullptr → false»)"),
        ("exclusions.h", "first + j] == «row»}"),
        ("exclusions.h", "own.excluded[middle] < «first → first + 2»)"),
        ("cuda/targets/kept.h", "const int j = «32 → 0» * (word"),
        ("cuda/reductions/logsumexp.h", "sum_ = {«before.sum → sum_.total»,"),
        ("cuda/reductions/logsumexp.h", "moment += «part.moment»;"),
        ("cuda/reductions/logsumexp.h", "[visit.j] = «T(visit.value) → T(1)»;"),
        ("cuda/reductions/softmax.h", "column.least, «column.weight», rate_)"),
        ("cuda/reductions/softmax.h", "is_kept ? «weight_of(visit.i, visit.j, T(visit.value))» : 0"),
    ],
    "softmax in shares": [("cuda/reductions/logsumexp.h", "(rows.segment, «rows.share → 0», rows.first")],
    "a coefficient below float32": [("cuda/combination.h", "? «NAN → rounded» : rounded;")],
}
