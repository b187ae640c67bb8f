//! Reading key files. The points are copied out, so later changes to a file do no harm.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use bytemuck::cast_slice_mut;
use proofbay_groth16::SharedBuffer;
use proofbay_groth16::layout::populate;
use proofbay_groth16::{CompiledCircuit, Progress, Verifier};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{G1, G2};
use rayon::prelude::*;

use crate::decode::decode_in_place;
use crate::layout::{HEAD_BYTES, Layout, List};
use crate::{KeyDamage, KeyError, ProvingKey};

/// The number of points that one task reads and decodes.
const CHUNK: usize = 1 << 16;
/// How many bytes at the start of a file are examined to distinguish text from a key.
const TEXT_PROBE_BYTES: usize = 64;

/// An open `.params` file whose sizes fit its circuit.
pub struct KeyFile {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    pub(crate) layout: Layout,
}

impl KeyFile {
    /// Opens the key at `path`, and checks it against `circuit` and the verifying key at `vk_path`.
    /// This reads only a few of its bytes.
    pub fn open(path: &Path, vk_path: &Path, circuit: &CompiledCircuit) -> Result<Self, KeyError> {
        let layout = Layout::of(&circuit.view());
        let vk = read_verifying_key_bytes(vk_path).map_err(|damage| damage.in_file(vk_path))?;
        let open = || {
            let (file, found) = open_binary(path)?;
            // Compare the counts before the length, so that the key of a smaller circuit is not
            // reported as cut short.
            for list in layout.lists().into_iter().take_while(|list| list.start <= found) {
                let found = count_at(&file, list.count_offset())?;
                let expected = list.count;
                if found != expected {
                    return Err(KeyDamage::Count { query: list.name, found, expected });
                }
            }
            if found < layout.file_bytes() {
                return Err(KeyDamage::Short { found, expected: layout.file_bytes() });
            }
            let mut own_vk = vec![0; layout.ic.end as usize];
            file.read_exact_at(&mut own_vk, 0)?;
            if own_vk == vk { Ok(file) } else { Err(KeyDamage::Unpaired(vk_path.to_owned())) }
        };
        let file = open().or_else(|damage| {
            // Blame the `.vk` if it is the damaged one, so that the large `.params` is not fetched
            // again for nothing.
            if matches!(damage, KeyDamage::Unpaired(_)) {
                let inputs = expect_inputs(&read_verifier(vk_path)?, layout.ic.count - 1);
                inputs.map_err(|damage| damage.in_file(vk_path))?;
            }
            Err(damage.in_file(path))
        })?;
        Ok(Self { file, path: path.to_owned(), layout })
    }

    /// The checks that need no circuit: that the key at `path` begins with the verifying key at
    /// `vk_path`, and is as long as its own counts say. This reads only a few of its bytes.
    pub fn check_length(path: &Path, vk_path: &Path) -> Result<(), KeyError> {
        let vk = read_verifying_key_bytes(vk_path).map_err(|damage| damage.in_file(vk_path))?;
        let check = || {
            let (file, found) = open_binary(path)?;
            let mut own_vk = vec![0; vk.len()];
            file.read_exact_at(&mut own_vk, 0)?;
            if own_vk != vk {
                return Err(KeyDamage::Unpaired(vk_path.to_owned()));
            }
            let [g1, g2] = [size_of::<G1>(), size_of::<G2>()];
            let mut expected = vk.len() as u64;
            for point_bytes in [g1, g1, g1, g1, g2] {
                expected += 4 + (count_at(&file, expected)? * point_bytes) as u64;
                if found < expected {
                    return Err(KeyDamage::Short { found, expected });
                }
            }
            Ok(())
        };
        check().map_err(|damage| damage.in_file(path))
    }

    /// The length of `circuit`'s `.params` file.
    pub fn bytes(circuit: &CompiledCircuit) -> u64 {
        Layout::of(&circuit.view()).file_bytes()
    }

    /// The length of `circuit`'s verifying key, with which its `.params` file begins.
    pub fn verifying_key_bytes(circuit: &CompiledCircuit) -> u64 {
        Layout::of(&circuit.view()).ic.end
    }

    /// If `start`, the first bytes of a file, is text such as a server's error page, returns its
    /// first characters. A real key begins with a curve point, whose bytes look random.
    pub fn leading_text(start: &[u8]) -> Option<&str> {
        let start = &start[..start.len().min(TEXT_PROBE_BYTES)];
        let text = match str::from_utf8(start) {
            // The probe ends in the middle of a character.
            Err(error) if error.error_len().is_none() => {
                str::from_utf8(&start[..error.valid_up_to()])
            }
            whole => whole,
        };
        let is_printable = |c: char| c.is_whitespace() || !c.is_control();
        text.ok().filter(|text| !text.is_empty() && text.chars().all(is_printable))
    }

    /// Checks that every point is on its curve, and decodes the points. If `keep_queries` is false,
    /// only α and β are kept, which is enough for a backend that reads the file itself.
    ///
    /// Membership of the subgroup is not checked: it would take hours, damage does not leave a
    /// point on the curve, and every proof is verified.
    pub fn decode(
        &self,
        keep_queries: bool,
        progress: Progress<'_>,
    ) -> Result<ProvingKey, KeyError> {
        self.decode_all(keep_queries, progress).map_err(|damage| damage.in_file(&self.path))
    }

    fn decode_all(
        &self,
        keep_queries: bool,
        progress: Progress<'_>,
    ) -> Result<ProvingKey, KeyDamage> {
        let Layout { h, l, a, b_g1, b_g2, .. } = self.layout;
        let kept = |list: List| if keep_queries { list.bytes() } else { 0 };
        // In the order of `Section`.
        let lengths =
            [size_of::<G1>(), size_of::<G2>(), kept(h), kept(a), kept(b_g2), 0, 0, kept(l)];
        let mut buffer = SharedBuffer::new("proofbay-key", &lengths).map_err(KeyDamage::Memory)?;
        let [alpha, beta, h_points, a_points, b_points, _, _, l_points] = buffer.sections_mut();

        self.read_chunk::<G1>(Layout::ALPHA, 0, cast_slice_mut(alpha))?;
        self.read_chunk::<G2>(Layout::BETA, 0, cast_slice_mut(beta))?;

        let total = self.layout.file_bytes() - h.start;
        // If the key is larger than a quarter of the machine's memory, drop each chunk from the
        // page cache after reading it. Otherwise the cache would hold a second copy of the key, and
        // evict everything else.
        let system = rustix::system::sysinfo();
        let uncache = total > system.totalram * u64::from(system.mem_unit) / 4;
        let done = |offset: u64, bytes: u64| {
            if uncache {
                let _ = rustix::fs::fadvise(
                    &self.file,
                    offset,
                    bytes.try_into().ok(),
                    rustix::fs::Advice::DontNeed,
                );
            }
            progress(bytes, total);
        };
        for (list, points) in [(h, h_points), (l, l_points), (a, a_points), (b_g1, &mut [][..])] {
            self.read_list::<G1>(
                list,
                bytemuck::try_cast_slice_mut(points).unwrap_or_default(),
                &done,
            )?;
        }
        self.read_list::<G2>(b_g2, cast_slice_mut(b_points), &done)?;
        Ok(ProvingKey::from_buffer(buffer))
    }

    /// The file's BLAKE2b-512. Stops with an `Interrupted` error if `is_abandoned` is set
    /// meanwhile.
    pub(crate) fn digest(&self, is_abandoned: &AtomicBool) -> io::Result<[u8; 64]> {
        let mut state = blake2b_simd::State::new();
        let mut block = vec![0; 1 << 20];
        while !is_abandoned.load(Ordering::Relaxed) {
            match self.file.read_at(&mut block, state.count() as u64)? {
                0 => return Ok(*state.finalize().as_array()),
                bytes => state.update(&block[..bytes]),
            };
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    pub(crate) fn failed(&self, error: io::Error) -> KeyError {
        KeyDamage::from(error).in_file(&self.path)
    }

    /// Reads and decodes `list` into `points`. If `points` is empty, the list is only checked.
    /// `done` is called with the file offset and the byte length of each finished chunk.
    pub(crate) fn read_list<P: Point>(
        &self,
        list: List,
        points: &mut [P],
        done: &(impl Fn(u64, u64) + Sync),
    ) -> Result<(), KeyDamage> {
        let targets = points.chunks_mut(CHUNK).map(Some).chain(std::iter::repeat_with(|| None));
        // `par_bridge` hands chunks out in order, so the disk sees one sequential read.
        (0..list.count).step_by(CHUNK).zip(targets).par_bridge().try_for_each_init(
            Vec::new,
            |scratch, (first, target)| {
                let target = match target {
                    Some(target) => {
                        populate(target);
                        target
                    }
                    None => {
                        scratch.resize(CHUNK.min(list.count - first), P::zeroed());
                        scratch
                    }
                };
                self.read_chunk(list, first, target)?;
                done(list.start + (first * size_of::<P>()) as u64, size_of_val(target) as u64);
                Ok(())
            },
        )
    }

    /// Reads points from number `first` on, and decodes each in place.
    pub(crate) fn read_chunk<P: Point>(
        &self,
        list: List,
        first: usize,
        points: &mut [P],
    ) -> Result<(), KeyDamage> {
        let offset = |index| list.start + (index * size_of::<P>()) as u64;
        self.file.read_exact_at(cast_slice_mut(points), offset(first))?;
        decode_in_place(points).map_err(|position| {
            let index = first + position;
            KeyDamage::Point { query: list.name, index, offset: offset(index) }
        })
    }
}

/// Fails unless `verifier` is for a circuit with `count` inputs, not counting the constant 1.
pub fn expect_inputs(verifier: &Verifier, count: usize) -> Result<(), KeyDamage> {
    let found = verifier.inputs();
    let expected = count + 1;
    if found == expected {
        Ok(())
    } else {
        Err(KeyDamage::Count { query: "input", found, expected })
    }
}

/// Reads a `.vk` file, or the verifying key with which a `.params` file begins.
pub fn read_verifier(path: &Path) -> Result<Verifier, KeyError> {
    let parse = |bytes: Vec<u8>| {
        VerifyingKey::<Bls12>::read(&bytes[..]).map_err(|_| KeyDamage::VerifyingKey)
    };
    let key = read_verifying_key_bytes(path).and_then(parse);
    Ok(Verifier::new(&key.map_err(|damage| damage.in_file(path))?))
}

pub(crate) fn read_verifying_key_bytes(path: &Path) -> Result<Vec<u8>, KeyDamage> {
    let (file, found) = open_binary(path)?;
    let inputs = count_at(&file, HEAD_BYTES)?;
    let expected = HEAD_BYTES + 4 + (inputs * size_of::<G1>()) as u64;
    if inputs == 0 {
        return Err(KeyDamage::VerifyingKey);
    } else if found < expected {
        return Err(KeyDamage::Short { found, expected });
    }
    let mut bytes = vec![0; expected as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// Opens a file, and returns it with its length. Refuses an empty file and a text file, which are
/// what a failed download leaves.
fn open_binary(path: &Path) -> Result<(File, u64), KeyDamage> {
    let file = File::open(path)?;
    let mut start = Vec::new();
    (&file).take(TEXT_PROBE_BYTES as u64).read_to_end(&mut start)?;
    let length = file.metadata()?.len();
    match KeyFile::leading_text(&start) {
        Some(text) => Err(KeyDamage::Text(text.into())),
        None if start.is_empty() => Err(KeyDamage::Empty),
        None => Ok((file, length)),
    }
}

fn count_at(file: &File, offset: u64) -> Result<usize, KeyDamage> {
    let mut count = [0; 4];
    file.read_exact_at(&mut count, offset)?;
    Ok(u32::from_be_bytes(count) as usize)
}

#[cfg(test)]
mod tests {
    use blstrs::G1Projective;
    use group::{Curve, Group};
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn an_error_page_is_text_and_the_start_of_a_key_is_not() {
        let page = format!("<p>{}", "é".repeat(40));
        assert_eq!(KeyFile::leading_text(page.as_bytes()), Some(&page[..63]));
        assert_eq!(KeyFile::leading_text(b"404\n"), Some("404\n"));
        assert_eq!(KeyFile::leading_text(b""), None);
        assert_eq!(KeyFile::leading_text(&[0; 100]), None);
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let alpha = G1Projective::random(&mut rng).to_affine().to_uncompressed();
            assert_eq!(KeyFile::leading_text(&alpha), None);
        }
    }
}
