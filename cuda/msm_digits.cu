// Turns the quotient's coefficients or a witness into the signed digits and entries of an MSM.
#include "msm.cuh"
#include "witness.cuh"

// The `count` scalars from index `first` on, which one launch appends to MSM `sum` of a chunk. A thread owns one
// scalar.
struct Append {
    Chunk chunk;
    u32 sum, first, count;

    // If `wanted`, assigns consecutive columns of the chunk to the multiples of `point`, and returns the first one's
    // index. Every thread of a block must call this, because the block reserves its columns with one global atomic.
    INLINE u32 columns(bool wanted, u32 point) const {
        __shared__ u32 block_count, block_first;
        if (threadIdx.x == 0) block_count = 0;
        __syncthreads();
        const u32 offset = wanted ? atomicAdd(&block_count, chunk.multiples.count) : 0;
        __syncthreads();
        if (threadIdx.x == 0) block_first = atomicAdd(&chunk.counts[sum], block_count);
        __syncthreads();
        for (u32 multiple = 0; wanted && multiple < chunk.multiples.count; multiple++, point += chunk.multiples.stride)
            chunk.points[sum * chunk.capacity + block_first + offset + multiple] = point;
        return block_first + offset;
    }

    INLINE void write(const Fr &scalar, u32 point) const {
        const u32 first_column = columns(!scalar.is_zero(), point);
        if (scalar.is_zero()) return;
        // The smaller of s and r - s has 254 bits, so the top window has room for a carry.
        const Fr plus = scalar.to_integer(), minus = -plus;
        const bool negated = minus < plus;
        const Windows &windows = chunk.windows;
        Fr rest = negated ? minus : plus;
        u32 carry = 0;
        for (u32 column = first_column; column < first_column + chunk.multiples.count; column++) {
            for (u32 window = sum; window < windows.count; window += windows.sums) {
                const u32 digit = rest.take_bits(windows.bits(window)) + carry, half = windows.buckets(window);
                carry = digit > half;
                const u32 size = carry ? 2 * half - digit : digit;
                chunk.digits[window * chunk.capacity + column] =
                    size == 0 ? ZERO_DIGIT : 2 * (windows.first_bucket(window) + size - 1) + (carry ^ negated);
            }
        }
    }
};

struct QuotientDigits {
    Append append;
    const Fr *quotient;
    // The number of index bits over which the scalars are in bit-reversed order. 0 means natural order.
    u32 reversed_bits;
    // A mask that is XORed into each index after the reversal. With all index bits set, the order is descending.
    u32 inverted;
};

// Threads go in the order of the points, so that a chunk's points are contiguous and can be streamed.
KERNEL(quotient_digits, QuotientDigits, 256, 1) {
    const u32 point = args.append.first + thread_index();
    const u32 index = args.reversed_bits == 0 ? point : __brev(point) >> (32 - args.reversed_bits);
    args.append.write(thread_index() < args.append.count ? args.quotient[index ^ args.inverted] : Fr::zero(), point);
}

struct WitnessDigits {
    Append append;
    Witness witness;
    VariableSet query;
    u32 words;
};

// The scalars are a witness's wide values. A value whose variable has no point in the query counts as zero.
KERNEL(witness_digits, WitnessDigits, 256, 1) {
    const u32 position = args.append.first + min(thread_index(), args.append.count - 1);
    const u32 variable = args.witness.wide.member(position, args.words);
    const bool counts = thread_index() < args.append.count && args.query.contains(variable);
    args.append.write(counts ? args.witness.values[position] : Fr::zero(), args.query.position(variable));
}

constexpr u32 MAX_GROUP = 16;

struct PatternDigits {
    Append append;
    const u64 *ones[MAX_GROUP];
    VariableSet query;
    u32 witnesses;
};

// Sorts the packed ones of a batch of witnesses together, so that each point is added only once. A thread
// owns one variable. Bit w of its bucket's index says whether it is a packed 1 in witness w. The higher bits
// only spread the points over enough buckets to occupy the card.
KERNEL(pattern_digits, PatternDigits, 256, 1) {
    const u32 variable = args.append.first + thread_index();
    u32 pattern = 0, point = 0;
    if (thread_index() < args.append.count && args.query.contains(variable)) {
        for (u32 w = 0; w < args.witnesses; w++) pattern |= (args.ones[w][variable / 64] >> variable % 64 & 1) << w;
        point = args.query.position(variable);
    }
    const Chunk &chunk = args.append.chunk;
    const u32 index = args.append.columns(pattern != 0, point);
    if (pattern != 0) chunk.digits[index] = 2 * ((point << args.witnesses | pattern) % chunk.windows.buckets(0));
}

struct Ones {
    const u64 *ones;
    VariableSet query;
    u32 *entries, *entry_count;
    Range *ranges;
    u32 words, slots;
};

// Lists the points whose scalar is a packed 1. A thread owns one 64-bit word of the bitmap, and a block
// reserves its range of the list with a single global atomic, to keep contention low.
KERNEL(list_ones, Ones, 256, 1) {
    __shared__ u32 block_count, block_first;
    const u32 word = thread_index();
    const u64 members = word < args.words ? args.query.words[word] : 0;
    u64 ones = word < args.words ? args.ones[word] & members : 0;
    if (threadIdx.x == 0) block_count = 0;
    __syncthreads();
    const u32 offset = atomicAdd(&block_count, __popcll(ones));
    __syncthreads();
    if (threadIdx.x == 0) block_first = atomicAdd(args.entry_count, block_count);
    __syncthreads();
    for (u32 place = block_first + offset; ones != 0; ones &= ones - 1)
        args.entries[place++] = 2 * (args.query.ranks[word] + __popcll(members & (ones - 1) & ~ones));
}

// Splits the list of `list_ones` into equal ranges, so that `accumulate` is balanced. A thread owns one slot.
// This is a kernel because only the card knows the list's length.
KERNEL(split_ones, Ones, 256, 1) {
    const u32 slot = thread_index(), total = *args.entry_count, share = (total + args.slots - 1) / args.slots;
    const u32 first = min(slot * share, total);
    if (slot < args.slots) args.ranges[slot] = {first, min(share, total - first)};
}
