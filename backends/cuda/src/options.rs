//! The backend's options.

use std::ops::RangeInclusive;

use proofbay_plugin_api::{OptionSpec, Result};

/// The values that the option `window` accepts.
pub(crate) const WINDOW_BITS: RangeInclusive<u32> = 3..=24;

/// The most parts of one call that run at once.
pub(crate) const MAX_TRACKS: usize = 8;

/// The most multiples of a point. With this many, each takes one window of 15 bits.
const MAX_MULTIPLES: usize = 17;

pub(crate) struct Options {
    pub(crate) presize: bool,
    pub(crate) b_g2: G2Placement,
    pub(crate) pinning: Pinning,
    /// The widest window, in bits, of the MSMs over H, L, A and B. `None` lets the backend choose.
    pub(crate) windows: [Option<u32>; 4],
    /// The most scalars that are sorted together.
    pub(crate) chunk: usize,
    /// How points are added into an MSM's buckets. Affine additions are batched, and need a wide memory bus.
    pub(crate) additions: Coordinates,
    /// How the buckets keep their sums.
    pub(crate) buckets: Coordinates,
    /// `None` lets the backend choose, from the card's properties and memory.
    pub(crate) twiddles: Option<Twiddles>,
    /// The most tracks that a call uses. `None` lets the backend choose, from the circuit's size.
    pub(crate) overlap: Option<usize>,
    /// The most multiples of each point of a small key, counting the point itself. `None` lets the backend
    /// choose.
    pub(crate) multiples: Option<usize>,
    pub(crate) memory_limit: Option<u64>,
}

/// The coordinates of points in one step of an MSM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coordinates {
    /// Whichever are faster for the MSM's size.
    Auto,
    Affine,
    Xyzz,
}

impl Coordinates {
    /// The choices to compare: `true` for affine, and `false` for XYZZ. `Auto` includes affine coordinates
    /// only if they `may_pay`.
    pub(crate) fn choices(self, may_pay: bool) -> impl Iterator<Item = bool> {
        [true, false].into_iter().filter(move |&is_affine| match self {
            Self::Auto => may_pay || !is_affine,
            Self::Affine => is_affine,
            Self::Xyzz => !is_affine,
        })
    }
}

/// How the NTT's twiddles are stored, from the fastest form to the smallest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Twiddles {
    /// Like `Stored`, and the first twiddles are also stored as matrices for Hopper's tensor cores.
    Tensor,
    /// Like `Whole`, and the first twiddles are also kept as the stored factors of `cuda/products.cuh`.
    /// Stored factors make multiplications cheaper, and take a quarter more memory.
    Stored,
    /// In one table, which is half as large as a column.
    #[default]
    Whole,
    /// In two small tables, so that a twiddle is the product of one entry from each. At 2²⁷, only the last of
    /// the three passes needs that extra multiplication.
    Split,
}

/// Where the MSM in G2 runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum G2Placement {
    Gpu,
    Cpu,
    CpuSerial,
}

impl G2Placement {
    /// How many of the backend's `threads` the MSM gets, if it runs on the host.
    pub(crate) fn threads(self, threads: usize) -> usize {
        if self == Self::Cpu { threads } else { 1 }
    }
}

/// When host memory is pinned (page-locked) for uploads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pinning {
    Pool,
    PerProof,
    Off,
}

// The first choice in each list is the option's default.
const ON_OR_OFF: &[(&str, bool)] = &[("on", true), ("off", false)];
const PLACEMENTS: &[(&str, G2Placement)] =
    &[("gpu", G2Placement::Gpu), ("cpu", G2Placement::Cpu), ("cpu-serial", G2Placement::CpuSerial)];
const PINNINGS: &[(&str, Pinning)] =
    &[("pool", Pinning::Pool), ("per-proof", Pinning::PerProof), ("off", Pinning::Off)];
const COORDINATES: &[(&str, Coordinates)] =
    &[("auto", Coordinates::Auto), ("affine", Coordinates::Affine), ("xyzz", Coordinates::Xyzz)];
const TWIDDLES: &[(&str, Option<Twiddles>)] = &[
    ("auto", None),
    ("tensor", Some(Twiddles::Tensor)),
    ("stored", Some(Twiddles::Stored)),
    ("whole", Some(Twiddles::Whole)),
    ("split", Some(Twiddles::Split)),
];

impl Options {
    pub(crate) fn specs() -> Vec<OptionSpec> {
        fn switch<T>(name: &str, choices: &[(&str, T)], help: &str) -> OptionSpec {
            OptionSpec::new(name, choices[0].0, &names(choices), help)
        }
        vec![
            switch(
                "presize",
                ON_OR_OFF,
                "Whether working memory is taken with the key and reused, or allocated buffer by buffer.",
            ),
            switch(
                "b_g2",
                PLACEMENTS,
                "Where the MSM in G2 runs: on the card, on all threads beside the card's work, or on one thread after it.",
            ),
            switch(
                "pinning",
                PINNINGS,
                "Whether uploads go through buffers that are pinned once, are registered each time, or stay pageable.",
            ),
            OptionSpec::new(
                "window",
                "auto",
                &["auto", "16"],
                "The widest MSM window in bits: auto, one number, or four for H, L, A and B, as in 22,16,16,auto.",
            ),
            OptionSpec::new(
                "chunk",
                "25",
                &["25", "26", "24"],
                "The base-2 logarithm of the most scalars that an MSM sorts together, from 6 to 26.",
            ),
            switch(
                "additions",
                COORDINATES,
                "Whether MSMs add in affine batches, which take less arithmetic and more bandwidth, or in XYZZ coordinates.",
            ),
            switch(
                "buckets",
                COORDINATES,
                "Whether an MSM's buckets keep their sums in affine coordinates, and so are reduced in affine batches too, or in XYZZ coordinates.",
            ),
            switch(
                "twiddles",
                TWIDDLES,
                "Whether the NTT's twiddles are in matrices for the tensor cores, in a whole table with shifted copies, in that table alone, or in two short ones. A card that is short of memory has the last.",
            ),
            OptionSpec::new(
                "overlap",
                "auto",
                &["auto", "2", "off"],
                "How many of a call's MSMs and quotients run at once, if the card has the memory: auto, off, or 2 to 8.",
            ),
            OptionSpec::new(
                "multiples",
                "auto",
                &["auto", "2", "off"],
                "How many precomputed multiples of each point a small key has, if the card has the memory: auto, off, or 2 to 17.",
            ),
            OptionSpec::new(
                "memory_limit",
                "auto",
                &[],
                "The most memory to take on the card, as in 16GiB, or auto for all that is free.",
            ),
        ]
    }

    pub(crate) fn parse(options: &proofbay_plugin_api::Options<'_>) -> Result<Self> {
        let window_help = format!(
            "auto, a number from {} to {}, or four such with commas between them",
            WINDOW_BITS.start(),
            WINDOW_BITS.end()
        );
        Ok(Self {
            presize: choice(options, "presize", ON_OR_OFF)?,
            b_g2: choice(options, "b_g2", PLACEMENTS)?,
            pinning: choice(options, "pinning", PINNINGS)?,
            additions: choice(options, "additions", COORDINATES)?,
            buckets: choice(options, "buckets", COORDINATES)?,
            twiddles: choice(options, "twiddles", TWIDDLES)?,
            overlap: count(options, "overlap", MAX_TRACKS)?,
            multiples: count(options, "multiples", MAX_MULTIPLES)?,
            memory_limit: options.parse(
                "memory_limit",
                "auto, or a size such as 16GiB",
                |text| {
                    let size = || text.parse::<bytesize::ByteSize>().ok().map(|size| Some(size.0));
                    if text.eq_ignore_ascii_case("auto") { Some(None) } else { size() }
                },
            )?,
            windows: options.parse("window", &window_help, windows)?,
            chunk: 1usize
                << options.parse("chunk", "a number from 6 to 26", |text| {
                    text.parse::<u32>().ok().filter(|bits| (6..=26).contains(bits))
                })?,
        })
    }
}

fn names<'a, T>(choices: &[(&'a str, T)]) -> Vec<&'a str> {
    choices.iter().map(|choice| choice.0).collect()
}

fn choice<T: Copy>(
    options: &proofbay_plugin_api::Options<'_>,
    name: &str,
    choices: &[(&str, T)],
) -> Result<T> {
    let find = |text: &str| {
        choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text)).map(|choice| choice.1)
    };
    options.parse(name, &names(choices).join(" or "), find)
}

/// Reads an option that is `auto`, which gives `None`, or `off`, which gives 1, or a number up to `most`.
fn count(
    options: &proofbay_plugin_api::Options<'_>,
    name: &str,
    most: usize,
) -> Result<Option<usize>> {
    let parse = |text: &str| match &*text.to_lowercase() {
        "auto" => Some(None),
        "off" => Some(Some(1)),
        number => number.parse().ok().filter(|n| (2..=most).contains(n)).map(Some),
    };
    options.parse(name, &format!("auto, off, or a number from 2 to {most}"), parse)
}

fn windows(text: &str) -> Option<[Option<u32>; 4]> {
    let one = |text: &str| match text.trim() {
        auto if auto.eq_ignore_ascii_case("auto") => Some(None),
        number => number.parse().ok().filter(|bits| WINDOW_BITS.contains(bits)).map(Some),
    };
    match text.split(',').map(one).collect::<Option<Vec<_>>>()?[..] {
        [all] => Some([all; 4]),
        [h, l, a, b] => Some([h, l, a, b]),
        _ => None,
    }
}
