// Turns the quotient's coefficients or a witness into the signed digits and entries of an MSM.
#include "msm.cuh"
#include "witness.cuh"

// One chunk of scalars: a row of `count` digits for each window, and each scalar's point.
struct Digits {
    u32 *digits, *points;
    Windows windows;
    u32 count;

    INLINE void write(u32 index, const Fr &scalar, u32 point) const {
        // The smaller of s and r - s has 254 bits, so the top window has room for a carry.
        const Fr plus = scalar.to_integer(), minus = -plus;
        const bool negated = minus < plus;
        Fr rest = negated ? minus : plus;
        u32 carry = 0;
        for (u32 window = 0; window < windows.count; window++) {
            const u32 digit = rest.take_bits(windows.bits(window)) + carry, half = windows.buckets(window);
            carry = digit > half;
            const u32 size = carry ? 2 * half - digit : digit;
            digits[window * count + index] =
                size == 0 ? ZERO_DIGIT : 2 * (windows.first_bucket(window) + size - 1) + (carry ^ negated);
        }
        points[index] = point;
    }
};

struct QuotientDigits {
    Digits chunk;
    const Fr *quotient;
    // The scalars are in bit-reversed order over so many bits, or with 0 in natural order.
    u32 first, reversed_bits;
};

// A thread owns one scalar. Threads go in the order of the points, so that a chunk's are contiguous and can be
// streamed.
KERNEL(quotient_digits, QuotientDigits, 256, 1) {
    if (thread_index() >= args.chunk.count) return;
    const u32 point = args.first + thread_index();
    const u32 index = args.reversed_bits == 0 ? point : __brev(point) >> (32 - args.reversed_bits);
    args.chunk.write(thread_index(), args.quotient[index], point);
}

struct WitnessDigits {
    Digits chunk;
    Witness witness;
    VariableSet query;
    u32 first_word, words;
};

// A thread owns one variable, since only the bitmap says which are wide; the others return at once. A wide
// variable with no point in the query is written as zero, so that the chunk has no gaps.
KERNEL(witness_digits, WitnessDigits, 256, 1) {
    const u32 variable = 64 * args.first_word + thread_index();
    if (thread_index() >= 64 * args.words || !args.witness.wide.contains(variable)) return;
    const u32 position = args.witness.wide.position(variable);
    const Fr scalar = args.query.contains(variable) ? args.witness.values[position] : Fr::zero();
    args.chunk.write(position - args.witness.wide.ranks[args.first_word], scalar, args.query.position(variable));
}

constexpr u32 MAX_GROUP = 16;

struct PatternDigits {
    Digits chunk;
    const u64 *ones[MAX_GROUP];
    VariableSet query;
    u32 first_word, words, witnesses;
};

// Sorts the packed ones of a batch of witnesses together, so that each point is added only once. A thread
// owns one variable. Bit w of its bucket's index says whether it is a packed 1 in witness w. The higher bits
// only spread the points over enough buckets to occupy the card.
KERNEL(pattern_digits, PatternDigits, 256, 1) {
    const u32 variable = 64 * args.first_word + thread_index();
    if (thread_index() >= 64 * args.words || !args.query.contains(variable)) return;
    u32 pattern = 0;
    for (u32 w = 0; w < args.witnesses; w++) pattern |= (args.ones[w][variable / 64] >> variable % 64 & 1) << w;
    const u32 point = args.query.position(variable), index = point - args.query.ranks[args.first_word];
    const u32 bucket = (point << args.witnesses | pattern) % args.chunk.windows.buckets(0);
    args.chunk.digits[index] = pattern == 0 ? ZERO_DIGIT : 2 * bucket;
    args.chunk.points[index] = point;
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
