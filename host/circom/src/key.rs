//! A circuit's key as a set of files: the `.zkey`, perhaps its `.r1cs`, and perhaps a prepared file.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use proofbay_groth16::{CompiledCircuit, PackedWitness, Progress, Verifier};
use proofbay_keys::{
    Conversion, KeyForm, KeyForms, KeyMaterial, KeyReader, PreparedError, PreparedKey, ReadError,
    ReadOptions, prepare_coset,
};
use proofbay_plugin_api::Matrix;
use rayon::prelude::*;

use crate::error::{Damage, FileError, FileKind};
use crate::r1cs::R1cs;
use crate::zkey::Zkey;
use crate::{VerifyingKey, wtns};

/// An open `.zkey`. The key keeps reading the file that it opened, even if another file is renamed to that
/// path.
pub struct Key {
    zkey: Zkey,
    r1cs: Option<R1cs>,
    prepared: PathBuf,
    unused_wires: OnceLock<Vec<usize>>,
}

/// Why the proof of a witness does not verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// This is the first constraint of the `.r1cs` that the witness does not satisfy, counted from 0.
    Unsatisfied(usize),
    /// The witness satisfies every constraint.
    Sound,
    /// The `.r1cs` was not given, and a `.zkey` lacks the matrix C. So a false witness cannot be
    /// distinguished from a wrong proof.
    Unknown,
}

/// Why a key was not prepared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum PrepareError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Prepare(#[from] proofbay_keys::PrepareError),
}

impl Key {
    /// Opens a `.zkey`, and reads only its header. Its prepared file is `NAME.zkey.prepared`.
    pub fn open(zkey: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = zkey.as_ref();
        let zkey = Zkey::open(path)?;
        let prepared = std::path::absolute(path.with_added_extension("prepared"));
        let prepared = prepared.map_err(|error| zkey.error(error.into()))?;
        Ok(Self { zkey, r1cs: None, prepared, unused_wires: OnceLock::new() })
    }

    /// Adds the circuit's `.r1cs`, which has the matrix C that a `.zkey` lacks. [`Self::diagnose`] can then
    /// find a false witness's first failing constraint, and the key can be prepared for every backend.
    pub fn with_r1cs(self, r1cs: impl AsRef<Path>) -> Result<Self, FileError> {
        let r1cs = R1cs::open(r1cs.as_ref())?;
        let sizes = [
            ("wires", r1cs.wires, self.zkey.wires),
            ("public signals", r1cs.inputs - 1, self.zkey.inputs - 1),
            ("rows in its domain", r1cs.domain().n, self.zkey.domain.n),
        ];
        if let Some((what, found, expected)) = sizes.into_iter().find(|size| size.1 != size.2) {
            return Err(r1cs.error(Damage::Mismatch(format!(
                "it has {found} {what}, and the key has {expected}"
            ))));
        }
        Ok(Self { r1cs: Some(r1cs), ..self })
    }

    /// The path of the `.zkey`.
    pub fn path(&self) -> &Path {
        &self.zkey.path
    }

    /// The path of the key's prepared file, which need not exist.
    pub fn prepared_path(&self) -> &Path {
        &self.prepared
    }

    /// Whether [`Self::with_r1cs`] has added the circuit's `.r1cs`.
    pub fn has_r1cs(&self) -> bool {
        self.r1cs.is_some()
    }

    /// How many values a witness has, including the constant 1.
    pub fn wires(&self) -> usize {
        self.zkey.wires
    }

    /// How many of a witness's values are public, not counting the constant 1.
    pub fn public_signals(&self) -> usize {
        self.zkey.inputs - 1
    }

    /// The verification key that the `.zkey` holds.
    pub fn verifying_key(&self) -> &VerifyingKey {
        &self.zkey.verifying_key
    }

    /// Whether the key has had no ceremony contribution, so that proofs under it can be forged.
    pub fn is_development(&self) -> bool {
        !self.zkey.has_contributions || self.zkey.verifying_key.is_development()
    }

    /// Fails if this is a development key.
    pub fn require_production(&self) -> Result<(), FileError> {
        if self.is_development() { Err(self.zkey.error(Damage::Development)) } else { Ok(()) }
    }

    /// Checks the format of a `.wtns` file's bytes, and packs its values. This does not check that the values
    /// satisfy the circuit; only proving and verifying shows that.
    pub fn witness(&self, bytes: &[u8]) -> Result<PackedWitness, FileError> {
        let of_witness = |damage: Damage| damage.of(FileKind::Witness);
        let values = wtns::values(bytes, self.zkey.wires).map_err(of_witness)?;
        wtns::pack(values, self.zkey.inputs, self.unused_wires()?).map_err(of_witness)
    }

    /// Makes only the quick checks of [`Self::witness`]: the header, and the number of values.
    pub fn check_witness_header(&self, bytes: &[u8]) -> Result<(), FileError> {
        wtns::values(bytes, self.zkey.wires)
            .map(drop)
            .map_err(|damage| damage.of(FileKind::Witness))
    }

    /// The wires that are in no constraint. The first call reads them from the `.zkey` and caches them; after
    /// that, [`Self::witness`] reads no file.
    pub fn unused_wires(&self) -> Result<&[usize], FileError> {
        if let Some(unused) = self.unused_wires.get() {
            return Ok(unused);
        }
        let unused = self.zkey.unused_wires()?;
        Ok(self.unused_wires.get_or_init(|| unused))
    }

    /// Returns the compiled circuit.
    ///
    /// The circuit is read from the prepared file, if there is a usable one. Otherwise it is compiled from
    /// the `.zkey`, and from the `.r1cs` if that was given. A prepared file in coset form may lack the matrix
    /// C, so the `.r1cs` is preferred to such a file.
    pub fn compile(&self) -> Result<CompiledCircuit, FileError> {
        let prepared = self.open_prepared().and_then(Result::ok);
        match prepared
            .filter(|key| !(key.form().is_coset() && self.has_r1cs()))
            .map(|key| key.circuit())
        {
            Some(Ok(circuit)) => return Ok(circuit),
            Some(Err(error)) => warn_of(&error),
            None => {}
        }
        self.compile_sources()
    }

    /// Finds out why the proof of `witness` did not verify. `circuit` must come from [`Self::compile`].
    pub fn diagnose(&self, circuit: &CompiledCircuit, witness: &PackedWitness) -> Diagnosis {
        let offsets = circuit.view().offsets;
        let has_c = offsets[1..].par_chunks(3).any(|ends| ends[1] != ends[2]);
        if !has_c && !self.has_r1cs() {
            return Diagnosis::Unknown;
        }
        let first =
            circuit.first_violation_in(witness, |constraint| self.zkey.domain.row(constraint));
        first.map_or(Diagnosis::Sound, Diagnosis::Unsatisfied)
    }

    /// Makes the prepared file, unless an undamaged one already has the form that `conversion` gives. Returns
    /// the file's form, and whether the file is new.
    ///
    /// [`Conversion::None`] keeps an undamaged file of any form. Every other conversion needs the `.r1cs`,
    /// and panics without it.
    pub fn prepare(
        &self,
        conversion: Conversion<'_>,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), PrepareError> {
        let wanted = conversion.form();
        assert!(self.has_r1cs() || wanted.is_coset(), "a conversion needs the .r1cs");
        let circuit = self.compile_sources()?;
        if let Some(Ok(key)) = self.open_prepared()
            && (wanted.is_coset() || key.form() == wanted && key.expect_circuit(&circuit).is_ok())
            && key.circuit().and_then(|_| key.verify(&|_, _| ())).is_ok()
        {
            return Ok((key.form(), false));
        }
        let points = self.zkey.read_points(&circuit, &|_, _| ())?;
        prepare_coset(
            &points,
            &self.zkey.identity,
            &circuit,
            conversion,
            &self.prepared,
            progress,
        )?;
        Ok((wanted, true))
    }

    /// Compiles the circuit from the `.r1cs`, and checks it against the `.zkey`. Only the matrices A and B
    /// are compared, because a `.zkey` has no C. Without an `.r1cs`, compiles the `.zkey`'s A and B alone.
    fn compile_sources(&self) -> Result<CompiledCircuit, FileError> {
        let Some(r1cs) = &self.r1cs else { return self.zkey.compile() };
        let (whole, of_key) = rayon::join(|| r1cs.compile(), || self.zkey.compile());
        let (whole, of_key) = (whole?, of_key?);
        let [ours, theirs] = [&whole, &of_key].map(CompiledCircuit::view);
        let differs = |&constraint: &usize| {
            let row = self.zkey.domain.row(constraint);
            [Matrix::A, Matrix::B].into_iter().any(|matrix| {
                let own = ours.entries(row, matrix).map(|(wire, k)| (wire, ours.coefficients[k]));
                !own.eq(theirs.entries(row, matrix).map(|(wire, k)| (wire, theirs.coefficients[k])))
            })
        };
        match (0..self.zkey.domain.n).into_par_iter().find_first(differs) {
            Some(constraint) => {
                Err(r1cs
                    .error(Damage::Mismatch(format!("the two differ in constraint {constraint}"))))
            }
            None => Ok(whole),
        }
    }

    fn open_prepared(&self) -> Option<Result<PreparedKey, PreparedError>> {
        let open =
            || PreparedKey::open_with_circuit(&self.prepared, &self.zkey.path, &self.zkey.identity);
        self.prepared.exists().then(open)
    }

    fn prepared_for(&self, forms: KeyForms) -> Option<PreparedKey> {
        self.open_prepared()?.ok().filter(|key| forms.contains(key.form()))
    }

    fn require_coset(&self, forms: KeyForms) -> Result<(), ReadError> {
        let damage = match forms {
            KeyForms { has_coset: true, .. } => return Ok(()),
            KeyForms { best: KeyForm::Params, .. } => Damage::NeedsParams,
            _ => Damage::NeedsPreparing,
        };
        Err(ReadError::Other(self.zkey.error(damage).into()))
    }
}

impl KeyReader for Key {
    fn modified(&self) -> Option<SystemTime> {
        proofbay_keys::changed(&self.prepared)
    }

    fn form_for(&self, forms: KeyForms) -> KeyForm {
        self.prepared_for(forms).map_or(KeyForm::Coset, |key| key.form())
    }

    fn check_for(&self, forms: KeyForms) -> Result<(), ReadError> {
        self.prepared_for(forms).map_or_else(|| self.require_coset(forms), |_| Ok(()))
    }

    fn read(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), ReadError> {
        let read_points = || {
            let takes = |key: &Result<PreparedKey, _>| {
                key.as_ref().map_or(true, |key| options.forms.contains(key.form()))
            };
            match self.open_prepared().filter(takes).map(|key| key?.load(&circuit, options)) {
                Some(Ok(points)) => return Ok(points),
                Some(Err(error)) => warn_of(&error),
                None => {}
            }
            self.require_coset(options.forms)?;
            if !options.may_copy {
                return Err(ReadError::NotMappable);
            }
            self.zkey
                .read_points(&circuit, options.progress)
                .map_err(|error| ReadError::Other(error.into()))
        };
        let (points, verifier) = rayon::join(read_points, || self.zkey.verifying_key.verifier());
        Ok((KeyMaterial { points: points?, circuit, path: self.zkey.path.clone() }, verifier))
    }
}

fn warn_of(PreparedError { path, damage, .. }: &PreparedError) {
    tracing::warn!(
        "passing over the prepared key {path:?}: {damage}; run `proofbay circom prepare` again, or delete it"
    );
}
