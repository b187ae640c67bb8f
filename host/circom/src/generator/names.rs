//! Recovering the names of a circuit's inputs. A wasm or a C++ program has only their hashes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

/// The constants of 64-bit FNV-1a, and the inverse of its multiplier modulo 2^64.
const FNV_START: u64 = 0xcbf29ce484222325;
const FNV_PRIME: u64 = 0x100000001b3;
const FNV_PRIME_INVERSE: u64 = 0xce965057aff6957b;

/// The characters of circom's identifiers.
const ALPHABET: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$";

/// The hash by which circom knows an input.
pub(super) fn hash(name: impl AsRef<[u8]>) -> u64 {
    let step = |state: u64, &byte: &u8| (state ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    name.as_ref().iter().fold(FNV_START, step)
}

/// The names of the main component's first `signals` signals, and of the arrays and buses that hold them,
/// by hash. `circom --sym` writes `NAME.sym` beside the folder that holds the wasm or the C++ program. A
/// name counts only through its hash, so a `.sym` file of another circuit does no harm.
pub(super) fn from_symbols(generator: &Path, signals: usize) -> HashMap<u64, String> {
    let beside = generator.with_extension("sym");
    let above = beside.with_file_name("..").join(beside.file_name().unwrap_or_default());
    let files = [beside, above].into_iter().filter_map(|path| File::open(path).ok());

    let mut names = HashMap::new();
    // The lines are in the order of the signals, and end in names such as `main.points[1].x`.
    for line in
        files.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok).take(signals))
    {
        let Some((_, name)) = line.split_once(",main.") else { continue };
        let ends = name.match_indices(['.', '[']).map(|(end, _)| end).chain([name.len()]);
        for prefix in ends.map(|end| &name[..end]) {
            names.entry(hash(prefix)).or_insert_with(|| prefix.into());
        }
    }
    names
}

/// Finds the identifier of up to seven characters that has this hash.
///
/// Each step of FNV-1a can be undone. So this hashes every beginning of up to three characters, undoes
/// every ending of up to three, and looks for two states that differ by one character in the middle.
pub(super) fn short_name(target: u64) -> Option<String> {
    let undo = |state: u64| state.wrapping_mul(FNV_PRIME_INVERSE);
    // A character changes only the low seven bits of a state.
    let beginnings: HashMap<_, _> = short_words().map(|word| (hash(&word) >> 7, word)).collect();
    short_words().find_map(|ending| {
        let state = undo(ending.iter().rfold(target, |state, &c| undo(state) ^ u64::from(c)));
        let beginning = beginnings.get(&(state >> 7))?;
        let middle = (state ^ hash(beginning)) as u8;
        let name = String::from_utf8([beginning, &[middle][..], &ending].concat()).ok()?;
        ALPHABET.contains(&middle).then_some(name)
    })
}

fn short_words() -> impl Iterator<Item = Vec<u8>> {
    let word =
        |length, number: usize| (0..length).map(|i| ALPHABET[(number >> (6 * i)) % 64]).collect();
    (0..=3).flat_map(move |length| (0..1 << (6 * length)).map(move |number| word(length, number)))
}

/// Finds a name that `exists` and is one slip of the keyboard away from `name`.
pub(super) fn with_one_slip(name: &str, exists: impl Fn(u64) -> bool) -> Option<String> {
    if !name.is_ascii() || name.len() > 100 {
        return None;
    }
    let name = name.as_bytes();
    let attempt = |parts: [&[u8]; 3]| Some(parts.concat()).filter(|guess| exists(hash(guess)));
    let found = (0..=name.len()).find_map(|position| {
        let (before, rest) = name.split_at(position);
        let after_one = rest.get(1..).unwrap_or_default();
        let added_or_replaced =
            |c: &[u8]| attempt([before, c, rest]).or_else(|| attempt([before, c, after_one]));
        let swapped = || match rest {
            [first, second, after @ ..] => attempt([before, &[*second, *first], after]),
            _ => None,
        };
        let removed = attempt([before, &[], after_one]);
        removed.or_else(swapped).or_else(|| ALPHABET.chunks(1).find_map(added_or_replaced))
    });
    String::from_utf8(found?).ok()
}
