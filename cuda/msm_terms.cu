// Writes an MSM's terms in the form that a replacement MSM expects: the scalars are plain integers, not in Montgomery
// form, and are in the same order as their bases.
#include "curve.cuh"
#include "kernel.cuh"
#include "witness.cuh"

// Selects the quotient's scalars for the `count` points from index `first` on. `reversed_bits` and `inverted` give the
// quotient's order, as in QuotientDigits.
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

// Selects `count` wide values of a witness, from position `first` on, and copies each value's point to `bases`. Few
// variables are wide in Filecoin's circuits, so copying the points spares the replacement a pass over millions of
// zeros.
struct WitnessTerms {
    Witness witness;
    VariableSet query;
    const Affine<Fp> *points;
    Affine<Fp> *bases;
    Fr *scalars;
    u32 first, count, words;
    // The index of any point that is on the card. A variable with no point in the query gets this point, with the
    // scalar zero, because the ABI allows no base at infinity.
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
