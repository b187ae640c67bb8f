//! Compares the IFMA lanes and the portable lanes with blst.

use std::array::from_fn;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};
use proofbay_lanes::{Arithmetic, Field, Lanes, Vectorised, in_lanes, modulus};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A test element: either random and below the modulus, or an edge case next to 0, to the modulus
/// or to a power of two.
fn element<const W: usize>(rng: &mut impl Rng) -> [u64; W]
where
    [u64; W]: Field,
{
    let top = modulus::<W>()[W - 1];
    let power = |bit: usize| from_fn(|word| u64::from(word == bit / 64) << (bit % 64));
    let mut edge: [u64; W] = match rng.gen_range(0..4) {
        0 => return from_fn(|word| if word < W - 1 { rng.r#gen() } else { rng.gen_range(0..top) }),
        1 => [0; W],
        2 => power(52 * rng.gen_range(1..=64 * W / 52)),
        _ => power(rng.gen_range(0..=64 * (W - 1) + top.ilog2() as usize)),
    };
    match rng.gen_range(0..3) {
        0 => edge.add(&power(0)),
        1 => edge.subtract(&power(0)),
        _ => {}
    }
    if rng.r#gen() {
        edge.subtract_from(&[0; W]);
    }
    edge
}

#[inline(always)]
fn operations<L: Lanes>(
    a: &[L::Element; 8],
    b: &[L::Element; 8],
    mask: u8,
) -> [[L::Element; 8]; 6] {
    let (x, y) = (L::load(|lane| &a[lane]), L::load(|lane| &b[lane]));
    let by_first = x.times(&L::splat(&b[0]));
    [x.plus(&y), x.minus(&y), x.times(&y), x.squared(), by_first, x.negated_where(mask)]
        .map(|lanes| lanes.to_array())
}

/// Feeds each result into further operations without storing it, because lanes may hold values that
/// are not fully reduced.
#[inline(always)]
fn chain<L: Lanes>(a: &[L::Element; 8], b: &[L::Element; 8], steps: &[u8]) -> [L::Element; 8] {
    let (mut x, mut y) = (L::load(|lane| &a[lane]), L::load(|lane| &b[lane]));
    for step in steps {
        let result = match step % 8 {
            0 | 1 => x.plus(&y),
            2 | 3 => x.minus(&y),
            4 => y.negated_where(u8::MAX),
            5 => x.times(&y),
            6 => y.squared(),
            _ => L::two_products([&x, &y], [&x, &y]),
        };
        (x, y) = (y, result);
    }
    y.to_array()
}

#[inline(always)]
fn dot<L: Lanes>(terms: &[[L::Element; 8]], weights: &[L::Element]) -> [L::Element; 8] {
    let terms: Vec<_> = terms.iter().map(|term| L::load(|lane| &term[lane])).collect();
    L::dot(terms.iter().zip(weights.iter().copied())).to_array()
}

fn equals_blst<F: Vectorised>(
    arithmetic: Arithmetic,
    element: impl Fn(&mut ChaCha8Rng) -> F,
    largest: F,
) {
    let changed = |mut x: F, change: fn(&mut F, &F), y: &F| {
        change(&mut x, y);
        x
    };
    arithmetic.use_on_this_thread();
    let width = if arithmetic == Arithmetic::Ifma { F::Ifma::WIDTH } else { F::WIDTH };
    for seed in 0..10_000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let [a, b]: [[F; 8]; 2] = from_fn(|_| from_fn(|_| element(rng)));
        let mask: u8 = rng.r#gen();
        let found = in_lanes!(operations::<F>(&a, &b, mask));
        for (lane, (&x, y)) in a.iter().zip(&b).enumerate().take(width) {
            let sign = if mask >> lane & 1 == 1 { F::subtract_from } else { F::add };
            let expected = [
                changed(x, F::add, y),
                changed(x, F::subtract, y),
                changed(x, F::multiply, y),
                changed(x, F::multiply, &x),
                changed(x, F::multiply, &b[0]),
                changed(x, sign, &F::zeroed()),
            ];
            assert!(found.map(|lanes| lanes[lane]) == expected, "{arithmetic:?}, seed {seed}");
        }

        let steps = &rng.r#gen::<[u8; 12]>()[..=seed as usize % 12];
        let expected: [F; 8] = from_fn(|i| chain::<F>(&[a[i]; 8], &[b[i]; 8], steps)[0]);
        assert!(
            in_lanes!(chain::<F>(&a, &b, steps))[..width] == expected[..width],
            "{arithmetic:?}, seed {seed}"
        );

        // The first 16 seeds use the largest element everywhere, to reach the largest possible
        // sums.
        let mut next = || if seed < 16 { largest } else { element(rng) };
        let terms: Vec<[F; 8]> = (0..seed % 16).map(|_| from_fn(|_| next())).collect();
        let weights: Vec<_> = terms.iter().map(|_| next()).collect();
        let expected: [F; 8] = from_fn(|lane| {
            let products =
                terms.iter().zip(&weights).map(|(x, y)| changed(x[lane], F::multiply, y));
            products.fold(F::zeroed(), |sum, product| changed(sum, F::add, &product))
        });
        assert!(
            in_lanes!(dot::<F>(&terms, &weights))[..width] == expected[..width],
            "{arithmetic:?}, seed {seed}"
        );
    }
}

fn largest<const W: usize>() -> [u64; W] {
    from_fn(|word| modulus::<W>()[word] - u64::from(word == 0))
}

fn trial(arithmetic: Arithmetic, field: &str, test: fn(Arithmetic)) -> Trial {
    let name = format!("{arithmetic:?}_lanes_of_{field}_equal_blst").to_lowercase();
    Trial::ignorable_test(name, move || {
        if !arithmetic.is_available() {
            return Ok(Completion::ignored_with("skipped: this processor has no AVX-512 IFMA"));
        }
        test(arithmetic);
        Ok(Completion::Completed)
    })
}

fn main() -> ExitCode {
    let trials = [Arithmetic::Portable, Arithmetic::Ifma].into_iter().flat_map(|arithmetic| {
        [
            trial(arithmetic, "fr", |it| equals_blst::<[u64; 4]>(it, element, largest())),
            trial(arithmetic, "fp", |it| equals_blst::<[u64; 6]>(it, element, largest())),
            trial(arithmetic, "fp2", |it| {
                equals_blst::<[[u64; 6]; 2]>(it, |rng| from_fn(|_| element(rng)), [largest(); 2])
            }),
        ]
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
