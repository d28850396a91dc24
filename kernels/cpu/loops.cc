// Compiled once per instruction set, with RECSYS_LOOPS and RECSYS_LOOPS_NAME naming the build.
#include "cpu/attention_loops.h"
#include "cpu/dot_loops.h"
#include "cpu/norm_loops.h"
#include "cpu/pool_loops.h"
#include "cpu/product_loops.h"
#include "cpu/projection_loops.h"
#include "cpu/self_attention_loops.h"
#include "cpu/tile_loops.h"
#include "cpu/update_loops.h"

namespace recsys {

extern const Loops RECSYS_LOOPS = {RECSYS_LOOPS_NAME, Pool, Tally, SquaredNorm, Update, UpdateDense, Dot, DotGradient,
                                   NormMoments, Normalize, NormGradientSums, NormGradient,
                                   AttentionInputs, Attend, AttentionGradientSums, AttentionGradient,
                                   AttendToFields, AttendToFieldsGradient,
                                   DrawKeptBits, MakeTile, WriteTile, TransposeTile, PairTiles, SumRows, MultiplyTiles,
                                   Project, ProjectionGradient};

}  // namespace recsys
