// Just enough of CUDA to run one block of a kernel on the CPU, with a real thread for each of its threads.
#include <algorithm>
#include <barrier>
#include <cmath>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes)
#define __launch_bounds__(threads, blocks)

using std::max, std::min;
thread_local struct { int x; } threadIdx, blockIdx;
std::barrier<> whole_block(SIDE), one_warp(32);  // the kernel lets one warp at a time work alone

void __syncthreads() { whole_block.arrive_and_wait(); }
void __syncwarp() { one_warp.arrive_and_wait(); }
float rsqrtf(float value) { return 1 / std::sqrt(value); }

float __shfl_sync(unsigned, float value, int lane)
{
    static float sent;
    if (threadIdx.x % 32 == lane) sent = value;
    __syncwarp();
    const float received = sent;
    __syncwarp();
    return received;
}

#include "solve_packed.cu"

extern "C" void launch(int block, float* packed, float* linear, float* scratch, float* means, float* log_pivots)
{
    std::vector<std::jthread> threads;
    for (int row = 0; row < SIDE; row++)
        threads.emplace_back([=] {
            threadIdx.x = row, blockIdx.x = block;
            solve_packed(packed, linear, scratch, means, log_pivots, true);
        });
}
