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

/// The 64-bit FNV-1a hash of an input's name, by which circom identifies the input.
pub(super) fn hash(name: impl AsRef<[u8]>) -> u64 {
    let step = |state: u64, &byte: &u8| (state ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    name.as_ref().iter().fold(FNV_START, step)
}

/// Reads the names of the main component's first `signals` signals from the circuit's `.sym` file, together
/// with the names of the arrays and buses that hold them. The result maps each name's hash to the name.
///
/// `NAME.sym` is looked for in the folder of `generator`, the wasm or C++ program, and in the folder above,
/// where `circom --sym` writes it. A name is used only if its hash matches an input's, so the `.sym` file of
/// another circuit does no harm.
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
/// Each step of FNV-1a can be undone, so this is a meet-in-the-middle search. It hashes every prefix of up to
/// three characters, undoes every suffix of up to three from `target`, and looks for a prefix and a suffix
/// that one character in the middle joins.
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

/// Finds a name whose hash `exists`, and that is one typo away from `name`: one character added, removed or
/// replaced, or two neighbouring characters swapped.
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
