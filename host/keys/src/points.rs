//! A proving key's points, as backends take them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use proofbay_groth16::SharedBuffer;
use proofbay_groth16::layout::set_in_range;
use proofbay_plugin_api::{Circuit, G1, G2, Points, VariableSet};

/// The sections of a key's buffer, and so of a prepared file. The two for `in_l` are empty unless
/// the key is derived. L is last, since only deriving it shows its length.
#[derive(Clone, Copy)]
pub(crate) enum Section {
    Alpha,
    Beta,
    H,
    A,
    B,
    InLWords,
    InLRanks,
    L,
}

/// The bytes in each [`Section`] of a key for `circuit`. With `in_l`, the words of that set, the key is
/// derived.
pub(crate) fn section_lengths(circuit: &Circuit<'_>, in_l: Option<&[u64]>) -> [usize; 8] {
    let [h, l] = match in_l {
        Some(words) => {
            [circuit.rows as usize, words.iter().map(|word| word.count_ones() as usize).sum()]
        }
        None => [circuit.domain_size() - 1, (circuit.variables - circuit.inputs) as usize],
    };
    let words = in_l.map_or(0, <[u64]>::len);
    let [g1, g2] = [size_of::<G1>(), size_of::<G2>()];
    let [a, b] = [circuit.in_a.count(), circuit.in_b.count()];
    [g1, g2, g1 * h, g1 * a, g2 * b, 8 * words, 4 * words, g1 * l]
}

/// Where a key's points come from. What takes one form also takes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum KeyForm {
    /// A `.params` file.
    Params,
    /// A prepared file that holds the same points.
    Prepared,
    /// A prepared file that holds a [`DerivedKey`](proofbay_plugin_api::DerivedKey).
    Derived,
}

/// The decoded points of a proving key, in shared memory or in a mapped file.
pub struct ProvingKey {
    buffer: SharedBuffer,
    /// Known only in the process that read the key.
    prepared: Option<KeyForm>,
    /// Of a mapped file, as it was before its checksum was compared.
    version: Option<FileVersion>,
}

/// A file's length, and the time of its last write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FileVersion(u64, i64, i64);

impl From<Metadata> for FileVersion {
    fn from(file: Metadata) -> Self {
        Self(file.len(), file.mtime(), file.mtime_nsec())
    }
}

impl ProvingKey {
    /// The key in a buffer that came from [`ProvingKey::buffer`].
    pub fn from_buffer(buffer: SharedBuffer) -> Self {
        Self { buffer, prepared: None, version: None }
    }

    /// A key for `circuit` whose points `fill` writes: α, H, L and A, and then β and B. With `in_l`, the
    /// words of that set, it has the derived form.
    #[doc(hidden)]
    pub fn generate(
        circuit: &Circuit<'_>,
        in_l: Option<&[u64]>,
        fill: impl FnOnce([&mut [G1]; 4], [&mut [G2]; 2]),
    ) -> std::io::Result<Self> {
        let lengths = section_lengths(circuit, in_l);
        let in_l = in_l.unwrap_or_default();
        let mut buffer = SharedBuffer::new("proofbay-key", &lengths)?;
        let [alpha, beta, h, a, b, words, ranks, l] = buffer.sections_mut();
        words.copy_from_slice(bytemuck::cast_slice(in_l));
        proofbay_groth16::layout::rank(in_l, bytemuck::cast_slice_mut(ranks));
        fill(
            [alpha, h, l, a].map(bytemuck::cast_slice_mut),
            [beta, b].map(bytemuck::cast_slice_mut),
        );
        Ok(Self::from_buffer(buffer))
    }

    pub(crate) fn prepared(
        buffer: SharedBuffer,
        form: KeyForm,
        version: Option<FileVersion>,
    ) -> Self {
        Self { buffer, prepared: Some(form), version }
    }

    /// Its memory.
    pub fn buffer(&self) -> &SharedBuffer {
        &self.buffer
    }

    /// What it was read from, if this process read it.
    pub fn form(&self) -> KeyForm {
        self.prepared.unwrap_or(KeyForm::Params)
    }

    /// Whether it is a mapped file, which others could change.
    pub fn is_mapped(&self) -> bool {
        self.version.is_some()
    }

    /// Whether its mapped file has been written to or cut since it was checked. This asks the file's
    /// storage, and so can block.
    pub fn has_changed(&self) -> bool {
        self.version
            .is_some_and(|version| self.buffer.metadata().ok().map(Into::into) != Some(version))
    }

    /// The points as a backend takes them.
    pub fn view(&self) -> Points<'_> {
        Points {
            alpha: self.section::<G1>(Section::Alpha)[0],
            beta: self.section::<G2>(Section::Beta)[0],
            h: self.section(Section::H).into(),
            l: self.section(Section::L).into(),
            a: self.section(Section::A).into(),
            b: self.section(Section::B).into(),
        }
    }

    /// The variables that have a point in L, if the key is derived.
    pub fn in_l(&self) -> Option<VariableSet<'_>> {
        let words = self.section(Section::InLWords);
        let ranks = self.section(Section::InLRanks).into();
        (!words.is_empty()).then_some(VariableSet { words: words.into(), ranks })
    }

    /// Whether its queries have the sizes that `circuit` needs.
    pub fn fits(&self, circuit: &Circuit<'_>) -> bool {
        let Points { h, l, a, b, .. } = self.view();
        let needed = match self.in_l() {
            Some(in_l) if set_in_range(&in_l, circuit.variables as usize) => {
                [circuit.rows as usize, in_l.count()]
            }
            Some(_) => return false,
            None => [circuit.domain_size() - 1, (circuit.variables - circuit.inputs) as usize],
        };
        [h.len(), l.len()] == needed
            && [a.len(), b.len()] == [circuit.in_a.count(), circuit.in_b.count()]
    }

    fn section<T: bytemuck::Pod>(&self, section: Section) -> &[T] {
        self.buffer.section(section as usize)
    }
}
