//! A proving key's points, as backends take them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use proofbay_plugin_api::{Circuit, G1, G2, Points, VariableSet};

use crate::SharedBuffer;
use crate::circuit::validate::set_in_range;

/// The sections of a key's buffer, and so of a prepared file. The two for `in_l` are empty unless
/// the key is derived. L is last, since only deriving it shows its length.
#[derive(Clone, Copy)]
pub(super) enum Section {
    Alpha,
    Beta,
    H,
    A,
    B,
    InLWords,
    InLRanks,
    L,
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
pub(super) struct FileVersion(u64, i64, i64);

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

    pub(super) fn prepared(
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
