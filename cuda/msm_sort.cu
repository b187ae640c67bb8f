// Sorts a chunk's digits by bucket, and then the buckets by size.
//
// A two-level counting sort. Scattering straight to millions of buckets would write a 32-byte DRAM sector for
// every four bytes. So digits go first to bins of neighbouring buckets, and then one block sorts each bin
// while it is in the L2 cache. Neither the order within a bucket nor that of the buckets matters, so atomics
// assign the positions.
#include "msm.cuh"

constexpr u32 SORT_THREADS = 512;
constexpr u32 PER_THREAD = 19;
// The items that a block sorts at a time.
constexpr u32 SORT_TILE = SORT_THREADS * PER_THREAD;
// The most keys in any one sort: bins in a window, buckets in a bin, or different sizes of slot.
constexpr u32 MAX_KEYS = 2048;
constexpr u32 KEYS_PER_THREAD = MAX_KEYS / SORT_THREADS;
constexpr u32 NO_KEY = ~0u;

struct alignas(8) Binned {
    u32 entry, bucket;
};

struct Sort {
    Chunk chunk;
    // For each bin: its size after `count_bins`, its start after `scan`, its end after `fill_bins`.
    u32 *bins;
    Binned *binned;
    u32 *entries;
    Range *ranges;
    Piece *pieces;
    // The number of pieces, and the most that one bucket has.
    u32 *piece_counts;
    // Whether each slot has an affine sum, or null if the sums are in XYZZ coordinates. The sort marks every slot that
    // gets an entry. `accumulate` and `merge` unmark a slot whose points cancel.
    u32 *filled;
    u32 bin_bits, buckets, slot_capacity;
};

// The index of this thread's `i`th item or key. Neighbouring threads own neighbouring indices.
INLINE u32 own(u32 i) { return threadIdx.x + i * SORT_THREADS; }

template <u32 COUNT, class Action> INLINE void unrolled(Action action) {
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) action(i);
}

INLINE void clear(u32 *counters, u32 count) {
    for (u32 i = threadIdx.x; i < count; i += SORT_THREADS) counters[i] = 0;
    __syncthreads();
}

// The histogram or the scatter of a counting sort. A block owns SORT_TILE items and counts
// them in shared memory, so it needs only one global atomic on `cursors` for each key. With SCATTER, a
// cursor's old value is the position of the block's items with that key, and `emit` stores them.
template <bool SCATTER, class Key, class Emit>
INLINE void distribute(u32 items, u32 *cursors, u32 keys, Key key_of, Emit emit) {
    __shared__ u32 counters[MAX_KEYS];
    const u32 first = blockIdx.x * SORT_TILE + threadIdx.x;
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

// A counting sort of up to SORT_TILE items in shared memory. The L2 cache limits the rate of stores, however small they
// are. So a block sorts its items before it scatters them, and the items of each key are stored as one run.
struct TileSort {
    u32 counters[MAX_KEYS], buffer[SORT_TILE], total;

    INLINE void reset(u32 keys) {
        if (threadIdx.x == 0) total = 0;
        clear(counters, keys);
    }

    // Gives each key a range of positions within the tile. The counters must already include all items. For each key
    // that this thread owns, `assign` gets the key's argument for `own`, and its range.
    template <class Assign> INLINE void allot(u32 keys, Assign assign) {
        __syncthreads();
        u32 count[KEYS_PER_THREAD], sum = 0;
        unrolled<KEYS_PER_THREAD>([&](u32 k) { sum += count[k] = own(k) < keys ? counters[own(k)] : 0; });
        u32 first = atomicAdd(&total, sum);
        unrolled<KEYS_PER_THREAD>([&](u32 k) {
            if (own(k) < keys) assign(k, Range{first, count[k]});
            first += count[k];
        });
        __syncthreads();
    }

    // Sorts the tile's items and stores them. Each item has a `value` and a `tag`, from which `key_of` computes its
    // key. A tag of NO_KEY marks an absent item. For each key that this thread owns, `reserve` gets the key's argument
    // for `own` and its number of items, and returns where that run starts in the output. `emit` stores one item, given
    // its position in the output, its tag and its value.
    template <class KeyOf, class Reserve, class Emit>
    INLINE void scatter(u32 *tag, u32 *value, u32 keys, KeyOf key_of, Reserve reserve, Emit emit) {
        u32 position[PER_THREAD], offset[KEYS_PER_THREAD];
        reset(keys);
        unrolled<PER_THREAD>(
            [&](u32 i) { position[i] = tag[i] == NO_KEY ? NO_KEY : atomicAdd(&counters[key_of(tag[i])], 1); });
        allot(keys, [&](u32 k, Range run) {
            counters[own(k)] = run.first;
            offset[k] = reserve(k, run.count) - run.first;
        });
        unrolled<PER_THREAD>([&](u32 i) { position[i] += tag[i] == NO_KEY ? 0 : counters[key_of(tag[i])]; });
        const u32 items = total;
        permute(tag, position);
        unrolled<KEYS_PER_THREAD>([&](u32 k) {
            if (own(k) < keys) counters[own(k)] = offset[k];
        });
        permute(value, position);
        unrolled<PER_THREAD>([&](u32 i) {
            if (own(i) < items) emit(counters[key_of(tag[i])] + own(i), tag[i], value[i]);
        });
        __syncthreads();
    }

  private:
    INLINE void permute(u32 *words, const u32 *position) {
        unrolled<PER_THREAD>([&](u32 i) {
            if (position[i] != NO_KEY) buffer[position[i]] = words[i];
        });
        __syncthreads();
        unrolled<PER_THREAD>([&](u32 i) { words[i] = buffer[own(i)]; });
        __syncthreads();
    }
};

// The window that a row of the grid owns.
struct Window {
    const u32 *digits, *points;
    u32 count, first_bin, bins, bin_bits;

    INLINE explicit Window(const Sort &args) : bin_bits(args.bin_bits) {
        const Chunk &chunk = args.chunk;
        const u32 sum = blockIdx.y % chunk.windows.sums;
        digits = chunk.digits + blockIdx.y * chunk.capacity;
        points = chunk.points + sum * chunk.capacity;
        count = chunk.counts[sum];
        first_bin = chunk.windows.first_bucket(blockIdx.y) >> bin_bits;
        bins = chunk.windows.buckets(blockIdx.y) >> bin_bits;
    }

    INLINE u32 bin(u32 digit) const { return (digit / 2 >> bin_bits) - first_bin; }
};

// The histogram of digits by bin. A row of the grid owns one window, so that a block's counters fit in
// shared memory, and a thread owns PER_THREAD digits.
KERNEL(count_bins, Sort, SORT_THREADS, 2) {
    const Window window(args);
    const auto key_of = [&](u32 i) { return window.digits[i] == ZERO_DIGIT ? NO_KEY : window.bin(window.digits[i]); };
    distribute<false>(window.count, args.bins + window.first_bin, window.bins, key_of, [](u32, u32) {});
}

// Scatters the digits to their bins. A block owns the same digits as in `count_bins`.
KERNEL(fill_bins, Sort, SORT_THREADS, 1) {
    static_assert(ZERO_DIGIT == NO_KEY);
    __shared__ TileSort tile;
    const Window window(args);
    u32 digits[PER_THREAD], points[PER_THREAD];
    unrolled<PER_THREAD>([&](u32 i) {
        const u32 index = blockIdx.x * SORT_TILE + own(i);
        digits[i] = index < window.count ? window.digits[index] : ZERO_DIGIT;
        points[i] = index < window.count ? window.points[index] : 0;
    });
    tile.scatter(
        digits, points, window.bins, [&](u32 digit) { return window.bin(digit); },
        [&](u32 k, u32 count) { return count > 0 ? atomicAdd(&args.bins[window.first_bin + own(k)], count) : 0; },
        [&](u32 place, u32 digit, u32 point) { args.binned[place] = {2 * point + digit % 2, digit / 2}; });
}

// Records a bucket's range of entries. Entries beyond `slot_capacity` go to extra slots, which bounds the
// work of one thread of `accumulate` however skewed the scalars are.
INLINE void assign_slots(const Sort &args, u32 bucket, u32 first, u32 count) {
    Range all = {first, count};
    if (args.filled && count > 0) {
        if (args.filled[bucket]) all = {CARRIED | first, count + 1};
        args.filled[bucket] = true;
    }
    const u32 capacity = args.slot_capacity;
    args.ranges[bucket] = {all.first, min(all.count, capacity)};
    if (all.count <= capacity) return;
    const u32 extra = (all.count - 1) / capacity, first_piece = atomicAdd(&args.piece_counts[0], extra);
    atomicMax(&args.piece_counts[1], extra);
    for (u32 i = 0, done = capacity; i < extra; i++, done += capacity) {
        args.pieces[first_piece + i] = {bucket, i, extra};
        args.ranges[args.buckets + first_piece + i] = {all.place(done), min(all.count - done, capacity)};
        if (args.filled) args.filled[args.buckets + first_piece + i] = true;
    }
}

// Sorts each bin by bucket. A block owns one bin, so that the bin's cursors fit in shared memory.
KERNEL(sort_bins, Sort, SORT_THREADS, 1) {
    __shared__ TileSort tile;
    const u32 begin = blockIdx.x == 0 ? 0 : args.bins[blockIdx.x - 1], end = args.bins[blockIdx.x];
    const u32 buckets = 1 << args.bin_bits, first_bucket = blockIdx.x << args.bin_bits;
    u32 bucket[PER_THREAD], entry[PER_THREAD], cursor[KEYS_PER_THREAD];
    const auto load = [&](u32 first) {
        unrolled<PER_THREAD>([&](u32 i) {
            const Binned item = first + own(i) < end ? args.binned[first + own(i)] : Binned{0, NO_KEY};
            bucket[i] = item.bucket, entry[i] = item.entry;
        });
    };

    tile.reset(buckets);
    for (u32 first = begin; first < end; first += SORT_TILE) {
        load(first);
        unrolled<PER_THREAD>([&](u32 i) {
            if (bucket[i] != NO_KEY) atomicAdd(&tile.counters[bucket[i] - first_bucket], 1);
        });
    }
    tile.allot(buckets, [&](u32 k, Range range) {
        cursor[k] = begin + range.first;
        assign_slots(args, first_bucket + own(k), cursor[k], range.count);
    });
    for (u32 first = begin; first < end; first += SORT_TILE) {
        load(first);
        tile.scatter(
            bucket, entry, buckets, [&](u32 bucket) { return bucket - first_bucket; },
            [&](u32 k, u32 count) { return (cursor[k] += count) - count; },
            [&](u32 place, u32, u32 entry) { args.entries[place] = entry; });
    }
}

struct SlotOrder {
    const Range *ranges;
    // Like Sort's `bins`, but counting the slots of each size, largest first.
    u32 *sizes;
    u32 *order;
    u32 slots, slot_capacity;
};

// Sorts the slots by size, so that the threads of a warp of `accumulate` finish together and the longest
// start first. A thread owns PER_THREAD slots.
template <bool SCATTER> INLINE void distribute_slots(const SlotOrder &args) {
    distribute<SCATTER>(
        args.slots, args.sizes, args.slot_capacity + 1,
        [&](u32 slot) { return args.slot_capacity - args.ranges[slot].count; },
        [&](u32 slot, u32 place) { args.order[place] = slot; });
}

KERNEL(count_sizes, SlotOrder, SORT_THREADS, 2) { distribute_slots<false>(args); }
KERNEL(order_slots, SlotOrder, SORT_THREADS, 2) { distribute_slots<true>(args); }

struct Scan {
    u32 *numbers;
    u32 count;
};

// An exclusive prefix sum, in place. The array has one number for each bin or size. One block owns the whole array, and
// each thread owns a contiguous range of it.
KERNEL(scan, Scan, SORT_THREADS, 1) {
    __shared__ u32 sums[2][SORT_THREADS];
    const u32 share = (args.count + SORT_THREADS - 1) / SORT_THREADS;
    const u32 begin = min(threadIdx.x * share, args.count), end = min(begin + share, args.count);
    u32 own_sum = 0;
    for (u32 i = begin; i < end; i++) own_sum += args.numbers[i];
    u32 sum = own_sum;
    for (u32 distance = 1, side = 0; distance < SORT_THREADS; distance *= 2, side ^= 1) {
        sums[side][threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x >= distance) sum += sums[side][threadIdx.x - distance];
    }
    for (u32 i = begin, next = sum - own_sum; i < end; i++) {
        const u32 number = args.numbers[i];
        args.numbers[i] = next;
        next += number;
    }
}
