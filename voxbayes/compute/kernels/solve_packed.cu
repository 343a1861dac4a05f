// `ArrayKernels.solve_packed` on a GPU: one block of threads for each system, and one thread for each row.
//
// P is bordered by b, and factored as [P b; b' *] = LL', with every pivot past P's taken as 1. Then Y = inv(L)' has -w
// in the column after P's, and the top left of YY' is inv(P) + ww'. The columns come a panel at a time, by
//
//     X[:, panel] = (X[:, panel] - X[:, earlier] L[panel, earlier]') inv(L[panel, panel])'.
//
// That step turns rows of the bordered P into those of L, and rows of I into those of Y. A row of L is needed only until
// its own panel, where that of Y starts, so both share one square of scratch memory. It is stored column by column.
//
// SIZE is that of P, and SIDE the next multiple of PANEL above it. The caller defines them.

constexpr int PANEL = 32;   // the threads of a warp
constexpr int DEPTH = 128;  // columns that are held in shared memory at once

// sums[c] += square[row, k] * square[panel + c, k], for k from `own_start` to `stop`. No `own_start` is under `start`.
__device__ __forceinline__ void add_products(
    float (&sums)[PANEL], const float* square, int panel, int start, int own_start, int stop)
{
    __shared__ __align__(16) float factors[DEPTH][PANEL];
    const int row = threadIdx.x;
    for (int first = start; first < stop; first += DEPTH) {
        const int last = min(first + DEPTH, stop);
        __syncthreads();
        for (int k = first + row / PANEL; k < last; k += SIDE / PANEL)
            factors[k - first][row % PANEL] = square[k * SIDE + panel + row % PANEL];
        __syncthreads();
        for (int k = max(first, own_start); k < last; k += 8) {
            float own[8];  // eight loads are under way together
            #pragma unroll
            for (int m = 0; m < 8; m++) own[m] = square[(k + m) * SIDE + row];
            #pragma unroll
            for (int m = 0; m < 8; m++)
                #pragma unroll
                for (int c = 0; c < PANEL; c++) sums[c] += own[m] * factors[k + m - first][c];
        }
    }
}

// One warp factors the panel's diagonal block, a row in each thread. `root` gets it column by column, with the inverse of
// each pivot. Returns the logarithm of this thread's squared pivot, which is not finite unless P is positive definite.
__device__ __forceinline__ float factor_block(float (&values)[PANEL], int panel, float (&root)[PANEL][PANEL])
{
    const int lane = threadIdx.x % PANEL;
    float own_pivot = 1;
    #pragma unroll
    for (int c = 0; c < PANEL; c++) {
        const float pivot = panel + c < SIZE ? __shfl_sync(~0u, values[c], c) : 1;
        const float inverse = rsqrtf(pivot);
        values[c] *= inverse;
        root[c][lane] = lane == c ? inverse : values[c];
        if (lane == c) own_pivot = pivot;
        __syncwarp();
        #pragma unroll
        for (int later = c + 1; later < PANEL; later++) values[later] -= values[c] * root[c][later];
    }
    return logf(own_pivot);
}

extern "C" __global__ void __launch_bounds__(SIDE, SIDE <= 512 ? 2 : 1) solve_packed(
    float* packed, const float* linear, float* scratch, float* means, float* log_pivots, bool moments)
{
    __shared__ __align__(16) float root[PANEL][PANEL];
    const int row = threadIdx.x, own_panel = row - row % PANEL;
    const long long system = blockIdx.x;
    float* square = scratch + system * SIDE * SIDE;
    float* own_row = packed + system * (SIZE * (SIZE + 1) / 2) + row * (row + 1) / 2;
    const float* source = row < SIZE ? own_row : linear + system * SIZE;
    const int length = row < SIZE ? row + 1 : row == SIZE ? SIZE : 0;  // of the row in the bordered triangle

    for (int panel = 0; panel < SIDE; panel += PANEL) {
        float values[PANEL] = {};
        add_products(values, square, panel, 0, row < panel ? own_panel : 0, panel);
        #pragma unroll
        for (int c = 0; c < PANEL; c++)
            values[c] = (panel + c < length ? source[panel + c] : 0) + (panel + c == row) - values[c];
        if (panel == own_panel) {
            log_pivots[system * SIDE + row] = factor_block(values, panel, root);
            #pragma unroll
            for (int c = 0; c < PANEL; c++) values[c] = panel + c == row;  // from here on, it is a row of Y
        }
        __syncthreads();
        #pragma unroll
        for (int c = 0; c < PANEL; c++) {
            values[c] *= root[c][c];
            #pragma unroll
            for (int later = c + 1; later < PANEL; later++) values[later] -= values[c] * root[c][later];
            square[(panel + c) * SIDE + row] = values[c];
        }
    }
    if (row < SIZE) means[system * SIZE + row] = -square[SIZE * SIDE + row];

    for (int panel = 0; moments && panel < SIZE; panel += PANEL) {
        float values[PANEL] = {};
        add_products(values, square, panel, panel, row < panel ? SIDE : own_panel, SIDE);
        #pragma unroll
        for (int c = 0; c < PANEL; c++)
            if (row < SIZE && panel + c <= row) own_row[panel + c] = values[c];
    }
}
