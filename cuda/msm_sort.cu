// Sorts a chunk's digits by bucket, and then the buckets by size.
//
// A two-level counting sort. Scattering straight to millions of buckets would write a 32-byte DRAM sector for
// every four bytes. So digits go first to bins of neighbouring buckets, and then one block sorts each bin
// while it is in the L2 cache. Order within a bucket does not matter, so atomics assign the positions.
#include "msm.cuh"

constexpr u32 SORT_THREADS = 512;
constexpr u32 PER_THREAD = 16;
// The most bins in a window, buckets in a bin, and sizes of a slot.
constexpr u32 MAX_KEYS = 4096;
constexpr u32 NO_KEY = ~0u;

struct alignas(8) Binned {
    u32 entry, bucket;
};

struct Sort {
    const u32 *digits, *points;
    // For each bin: its size after `count_bins`, its start after `scan`, its end after `fill_bins`.
    u32 *bins;
    Binned *binned;
    u32 *entries;
    Range *ranges;
    Piece *pieces;
    u32 *piece_count;
    // Like `bins`, but counting the slots of each size, largest first.
    u32 *sizes;
    u32 *order;
    Windows windows;
    u32 count, bin_bits, buckets, slots, slot_capacity;
};

INLINE void clear(u32 *counters, u32 count) {
    for (u32 i = threadIdx.x; i < count; i += SORT_THREADS) counters[i] = 0;
    __syncthreads();
}

// A block-wide exclusive prefix sum: replaces each number with `first` plus the sum of those before it. A
// thread owns a contiguous range of the numbers.
INLINE void block_scan(u32 *numbers, u32 count, u32 first) {
    __shared__ u32 sums[2][SORT_THREADS];
    const u32 share = (count + SORT_THREADS - 1) / SORT_THREADS;
    const u32 begin = min(threadIdx.x * share, count), end = min(begin + share, count);
    u32 own = 0;
    for (u32 i = begin; i < end; i++) own += numbers[i];
    u32 sum = own;
    for (u32 distance = 1, side = 0; distance < SORT_THREADS; distance *= 2, side ^= 1) {
        sums[side][threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x >= distance) sum += sums[side][threadIdx.x - distance];
    }
    for (u32 i = begin, next = first + sum - own; i < end; i++) {
        const u32 number = numbers[i];
        numbers[i] = next;
        next += number;
    }
    __syncthreads();
}

// The histogram or the scatter of a counting sort. A block owns SORT_THREADS * PER_THREAD items and counts
// them in shared memory, so it needs only one global atomic on `cursors` for each key. With SCATTER, a
// cursor's old value is the position of the block's items with that key, and `emit` stores them.
template <bool SCATTER, class Key, class Emit>
INLINE void distribute(u32 items, u32 *cursors, u32 keys, Key key_of, Emit emit) {
    __shared__ u32 counters[MAX_KEYS];
    const u32 first = blockIdx.x * SORT_THREADS * PER_THREAD + threadIdx.x;
    u32 key[PER_THREAD], rank[PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
        key[i] = first + i * SORT_THREADS < items ? key_of(first + i * SORT_THREADS) : NO_KEY;
    clear(counters, keys);
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) rank[i] = key[i] == NO_KEY ? 0 : atomicAdd(&counters[key[i]], 1);
    __syncthreads();
    for (u32 k = threadIdx.x; k < keys; k += SORT_THREADS) {
        if (counters[k] == 0) continue;
        const u32 place = atomicAdd(&cursors[k], counters[k]);
        if (SCATTER) counters[k] = place;
    }
    if (!SCATTER) return;
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
        if (key[i] != NO_KEY) emit(first + i * SORT_THREADS, counters[key[i]] + rank[i]);
}

// The bins of the window that a row of the grid owns.
struct WindowBins {
    u32 first, count, bits;

    INLINE explicit WindowBins(const Sort &args)
        : first(args.windows.first_bucket(blockIdx.y) >> args.bin_bits),
          count(args.windows.buckets(blockIdx.y) >> args.bin_bits), bits(args.bin_bits) {}

    INLINE u32 key(u32 digit) const { return digit == ZERO_DIGIT ? NO_KEY : (digit / 2 >> bits) - first; }
};

// The histogram of digits by bin. A row of the grid owns one window, so that a block's counters fit in
// shared memory, and a thread owns PER_THREAD digits.
KERNEL(count_bins, Sort, SORT_THREADS, 2) {
    const WindowBins bins(args);
    const auto key_of = [&](u32 i) { return bins.key(args.digits[blockIdx.y * args.count + i]); };
    distribute<false>(args.count, args.bins + bins.first, bins.count, key_of, [](u32, u32) {});
}

// Scatters the digits to their bins. A block owns the same digits as in `count_bins`. The L2 cache limits the
// number of stores, however small they are, so a block first sorts its items in shared memory to coalesce them.
KERNEL(fill_bins, Sort, SORT_THREADS, 2) {
    __shared__ u32 starts[MAX_KEYS + 1];
    __shared__ uint16_t sorted[SORT_THREADS * PER_THREAD];
    const WindowBins bins(args);
    const u32 first = blockIdx.x * SORT_THREADS * PER_THREAD;
    const u32 *digits = args.digits + blockIdx.y * args.count + first, *points = args.points + first;
    const auto own = [](u32 i) { return threadIdx.x + i * SORT_THREADS; };

    u32 digit[PER_THREAD], rank[PER_THREAD], place[MAX_KEYS / SORT_THREADS];
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) digit[i] = first + own(i) < args.count ? digits[own(i)] : ZERO_DIGIT;
    clear(starts, bins.count + 1);
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
        rank[i] = digit[i] == ZERO_DIGIT ? 0 : atomicAdd(&starts[bins.key(digit[i])], 1);
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < MAX_KEYS / SORT_THREADS; i++) {
        const u32 items = own(i) < bins.count ? starts[own(i)] : 0;
        place[i] = items > 0 ? atomicAdd(&args.bins[bins.first + own(i)], items) : 0;
    }
    __syncthreads();
    block_scan(starts, bins.count + 1, 0);
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
        if (digit[i] != ZERO_DIGIT) sorted[starts[bins.key(digit[i])] + rank[i]] = own(i);
    __syncthreads();

    // From here on, `starts` holds each bin's offset from an index in `sorted` to one in `binned`.
#pragma unroll
    for (u32 i = 0; i < MAX_KEYS / SORT_THREADS; i++)
        if (own(i) < bins.count) starts[own(i)] = place[i] - starts[own(i)];
    __syncthreads();
    const u32 items = starts[bins.count];
    u32 point[PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) {
        const u32 item = own(i) < items ? sorted[own(i)] : 0;
        digit[i] = digits[item], point[i] = points[item];
    }
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
        if (own(i) < items)
            args.binned[starts[bins.key(digit[i])] + own(i)] = {2 * point[i] + digit[i] % 2, digit[i] / 2};
}

// Records a bucket's range of entries. Entries beyond `slot_capacity` go to extra slots, which bounds the
// work of one thread of `accumulate` however skewed the scalars are.
INLINE void assign_slots(const Sort &args, u32 bucket, u32 first, u32 count) {
    const u32 capacity = args.slot_capacity;
    args.ranges[bucket] = {first, min(count, capacity)};
    if (count <= capacity) return;
    const u32 extra = (count - 1) / capacity, first_piece = atomicAdd(args.piece_count, extra);
    for (u32 i = 0, done = capacity; i < extra; i++, done += capacity) {
        args.pieces[first_piece + i] = {bucket, i, extra};
        args.ranges[args.buckets + first_piece + i] = {first + done, min(count - done, capacity)};
    }
}

// Sorts each bin by bucket. A block owns one bin, so that the bin's cursors fit in shared memory.
KERNEL(sort_bins, Sort, SORT_THREADS, 2) {
    __shared__ u32 cursors[MAX_KEYS];
    const u32 begin = blockIdx.x == 0 ? 0 : args.bins[blockIdx.x - 1], end = args.bins[blockIdx.x];
    const u32 buckets = 1 << args.bin_bits, first_bucket = blockIdx.x << args.bin_bits;
    clear(cursors, buckets);
#pragma unroll 8
    for (u32 i = begin + threadIdx.x; i < end; i += SORT_THREADS)
        atomicAdd(&cursors[args.binned[i].bucket - first_bucket], 1);
    __syncthreads();
    block_scan(cursors, buckets, begin);
    for (u32 b = threadIdx.x; b < buckets; b += SORT_THREADS)
        assign_slots(args, first_bucket + b, cursors[b], (b + 1 < buckets ? cursors[b + 1] : end) - cursors[b]);
    __syncthreads();
    for (u32 first = begin + threadIdx.x; first < end; first += 8 * SORT_THREADS) {
        // All the loads come first, because the compiler cannot move one past a store.
        Binned items[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++) items[i] = args.binned[min(first + i * SORT_THREADS, end - 1)];
#pragma unroll
        for (u32 i = 0; i < 8; i++)
            if (first + i * SORT_THREADS < end)
                args.entries[atomicAdd(&cursors[items[i].bucket - first_bucket], 1)] = items[i].entry;
    }
}

// Sorts the slots by size, so that the threads of a warp of `accumulate` finish together and the longest
// start first. A thread owns PER_THREAD slots.
template <bool SCATTER> INLINE void distribute_slots(const Sort &args) {
    distribute<SCATTER>(
        args.slots, args.sizes, args.slot_capacity + 1,
        [&](u32 slot) { return args.slot_capacity - args.ranges[slot].count; },
        [&](u32 slot, u32 place) { args.order[place] = slot; });
}

KERNEL(count_sizes, Sort, SORT_THREADS, 2) { distribute_slots<false>(args); }
KERNEL(order_slots, Sort, SORT_THREADS, 2) { distribute_slots<true>(args); }

struct Scan {
    u32 *numbers;
    u32 count;
};

// An exclusive prefix sum. One block owns the whole array, which has only thousands of numbers.
KERNEL(scan, Scan, SORT_THREADS, 1) { block_scan(args.numbers, args.count, 0); }
