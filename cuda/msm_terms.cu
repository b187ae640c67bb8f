// Writes an MSM's terms in the form that a replacement kernel takes: plain integers, in the order of their bases.
#include "curve.cuh"
#include "kernel.cuh"
#include "witness.cuh"

// The quotient's scalars for the `count` points from `first` on. Its order is given as in QuotientDigits.
struct QuotientTerms {
    const Fr *quotient;
    Fr *scalars;
    u32 first, count, reversed_bits, inverted;
};

KERNEL(quotient_terms, QuotientTerms, 256, 1) {
    const u32 term = thread_index(), point = args.first + term;
    const u32 index = args.reversed_bits == 0 ? point : __brev(point) >> (32 - args.reversed_bits);
    if (term < args.count) args.scalars[term] = args.quotient[index ^ args.inverted].to_integer();
}

// The `count` wide values of a witness from `first` on, each with a copy of its point. In Filecoin's circuits
// few variables are wide, so the copies spare the replacement a pass over millions of zeros.
struct WitnessTerms {
    Witness witness;
    VariableSet query;
    const Affine<Fp> *points;
    Affine<Fp> *bases;
    Fr *scalars;
    u32 first, count, words;
    // A point that is on the card. A variable without a point of its own gets this one, and the scalar zero.
    u32 filler;
};

KERNEL(witness_terms, WitnessTerms, 256, 1) {
    const u32 term = thread_index(), position = args.first + term;
    if (term >= args.count) return;
    const u32 variable = args.witness.wide.member(position, args.words);
    const bool has_point = args.query.contains(variable);
    args.bases[term] = args.points[has_point ? args.query.position(variable) : args.filler];
    args.scalars[term] = has_point ? args.witness.values[position].to_integer() : Fr::zero();
}
