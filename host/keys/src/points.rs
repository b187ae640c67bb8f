//! A proving key's points, in the layout that backends use.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use proofbay_groth16::SharedBuffer;
use proofbay_groth16::layout::set_in_range;
use proofbay_plugin_api::{Basis, Circuit, G1, G2, Points, VariableSet};

use crate::KeyForm;

/// The sections of a key's buffer, and so of a prepared file. The two sections for `l_density` are empty
/// unless the key is derived. L is last, because the length of a derived L is known only after the
/// derivation.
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

/// The bytes in each [`Section`] of a key for `circuit`.
pub(crate) fn section_lengths(circuit: &Circuit<'_>, basis: Basis<'_>) -> [usize; 8] {
    let [h, l] = h_and_l_points(circuit, basis);
    let words = basis.l_density().map_or(0, |set| set.words.len());
    let [g1, g2] = [size_of::<G1>(), size_of::<G2>()];
    let [a, b] = [circuit.in_a.count(), circuit.in_b.count()];
    [g1, g2, g1 * h, g1 * a, g2 * b, 8 * words, 4 * words, g1 * l]
}

/// The decoded points of a proving key, in shared memory or in a mapped file.
pub struct ProvingKey {
    buffer: SharedBuffer,
    /// The form that the key was read from. It is accurate only in the process that read the key.
    form: KeyForm,
    /// For a mapped file: its version from just before its checksum was verified. `None` for a copy
    /// in shared memory.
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
        Self { buffer, form: KeyForm::Params, version: None }
    }

    /// A key for `circuit` whose points `fill` writes. `fill` gets the sections in G1 (α, H, L and
    /// A) and the sections in G2 (β and B).
    #[doc(hidden)]
    pub fn generate(
        circuit: &Circuit<'_>,
        basis: Basis<'_>,
        fill: impl FnOnce([&mut [G1]; 4], [&mut [G2]; 2]),
    ) -> std::io::Result<Self> {
        let lengths = section_lengths(circuit, basis);
        let l_density = basis.l_density().map_or(&[][..], |set| set.words.as_slice());
        let mut buffer = SharedBuffer::new("proofbay-key", &lengths)?;
        let [alpha, beta, h, a, b, words, ranks, l] = buffer.sections_mut();
        words.copy_from_slice(bytemuck::cast_slice(l_density));
        proofbay_groth16::layout::rank(l_density, bytemuck::cast_slice_mut(ranks));
        fill(
            [alpha, h, l, a].map(bytemuck::cast_slice_mut),
            [beta, b].map(bytemuck::cast_slice_mut),
        );
        let form = match basis {
            Basis::Plain => KeyForm::Params,
            Basis::Derived(_) => KeyForm::Derived,
            Basis::Coset => KeyForm::Coset,
        };
        Ok(Self { buffer, form, version: None })
    }

    pub(crate) fn prepared(
        buffer: SharedBuffer,
        form: KeyForm,
        version: Option<FileVersion>,
    ) -> Self {
        Self { buffer, form, version }
    }

    /// The memory that holds the points.
    pub fn buffer(&self) -> &SharedBuffer {
        &self.buffer
    }

    /// The form that the key was read from. It is accurate only in the process that read the key.
    pub fn form(&self) -> KeyForm {
        self.form
    }

    /// Whether the points are in a mapped file, which other programs could change.
    pub fn is_mapped(&self) -> bool {
        self.version.is_some()
    }

    /// Whether the mapped file has been written to or truncated since it was checked. This reads
    /// the file's metadata, and so can block on its storage.
    pub fn has_changed(&self) -> bool {
        self.version
            .is_some_and(|version| self.buffer.metadata().ok().map(Into::into) != Some(version))
    }

    /// The points in the form that is passed to a backend.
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
    pub fn l_density(&self) -> Option<VariableSet<'_>> {
        let words = self.section(Section::InLWords);
        let ranks = self.section(Section::InLRanks).into();
        (!words.is_empty()).then_some(VariableSet { words: words.into(), ranks })
    }

    /// The basis of the H query, inferred from the sizes of the key's sections.
    pub fn basis(&self, circuit: &Circuit<'_>) -> Basis<'_> {
        match self.l_density() {
            Some(l_density) => Basis::Derived(l_density),
            None if self.section::<G1>(Section::H).len() == circuit.domain_size() => Basis::Coset,
            None => Basis::Plain,
        }
    }

    /// Whether its queries have the sizes that `circuit` needs.
    pub fn fits(&self, circuit: &Circuit<'_>) -> bool {
        let Points { h, l, a, b, .. } = self.view();
        self.l_density()
            .is_none_or(|l_density| set_in_range(&l_density, circuit.variables as usize))
            && [h.len(), l.len()] == h_and_l_points(circuit, self.basis(circuit))
            && [a.len(), b.len()] == [circuit.in_a.count(), circuit.in_b.count()]
    }

    pub(crate) fn section<T: bytemuck::Pod>(&self, section: Section) -> &[T] {
        self.buffer.section(section as usize)
    }
}

fn h_and_l_points(circuit: &Circuit<'_>, basis: Basis<'_>) -> [usize; 2] {
    let privates = (circuit.variables - circuit.inputs) as usize;
    match basis {
        Basis::Plain => [circuit.domain_size() - 1, privates],
        Basis::Derived(l_density) => [circuit.rows as usize, l_density.count()],
        Basis::Coset => [circuit.domain_size(), privates],
    }
}
