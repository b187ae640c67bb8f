// Runs a grid on one processor thread. A block's threads are coroutines that switch at barriers.
#include "threads.h"

#include <cstdio>
#include <cstdlib>

#include "shim.h"

Dimensions threadIdx, blockIdx, blockDim;

// Saves this stack in *from and continues on `to`. swapcontext would make a system call each time.
extern "C" void switch_stack(void **from, void *to);
asm(R"(
    .text
switch_stack:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    ret
)");

namespace {

constexpr uint32_t MAX_THREADS = 1024;
constexpr size_t STACK_WORDS = 8200;

void *stacks[MAX_THREADS][STACK_WORDS] __attribute__((aligned(16)));
void *suspended[MAX_THREADS], *scheduler;
bool finished;
KernelFunction kernel;
const void *argument;

void thread_main() {
    kernel(argument);
    finished = true;
    switch_stack(&suspended[threadIdx.x], scheduler);
}

// Every other block runs its threads in reverse order, which exposes most missing barriers.
void run_block(bool backwards) {
    for (uint32_t thread = 0; thread < blockDim.x; thread++) {
        // Lay out the stack as switch_stack pops it: six registers, and then the return address.
        stacks[thread][STACK_WORDS - 2] = reinterpret_cast<void *>(thread_main);
        suspended[thread] = &stacks[thread][STACK_WORDS - 8];
    }
    for (uint32_t ended = 0; ended == 0;) {
        for (uint32_t i = 0; i < blockDim.x; i++) {
            threadIdx.x = backwards ? blockDim.x - 1 - i : i;
            finished = false;
            switch_stack(&scheduler, suspended[threadIdx.x]);
            ended += finished;
        }
        if (ended != 0 && ended != blockDim.x) {
            std::fputs("emulator: some threads of a block left while others waited at a barrier\n", stderr);
            std::abort();
        }
    }
}

} // namespace

void __syncthreads() { switch_stack(&suspended[threadIdx.x], scheduler); }

void run_grid(KernelFunction function, const void *args, uint32_t columns, uint32_t rows, uint32_t threads) {
    kernel = function;
    argument = args;
    blockDim = {threads, 1};
    for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < columns; blockIdx.x++) run_block((blockIdx.x + blockIdx.y) % 2);
}
