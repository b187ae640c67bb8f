//! The queries of a `.zkey`, checked and laid out as backends expect them.
//!
//! As in a `.params` file, each point must be on its curve. Membership of the subgroup is not checked,
//! because accidental damage moves a point off the curve, and every proof is verified anyway.

use std::ops::Range;

use blstrs::G1Affine;
use bytemuck::Pod;
use group::prime::PrimeCurveAffine;
use parking_lot::Mutex;
use proofbay_groth16::layout::populate;
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_keys::ProvingKey;
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{Basis, G1, G2, VariableSet};
use rayon::prelude::*;

use super::Zkey;
use crate::container::{Bytes, Section};
use crate::curve::{OnCurve, is_infinity, is_sound};
use crate::error::{Damage, FileError, require};

/// How many points one parallel task reads. It is a multiple of 64, so that a task covers whole words of a
/// [`VariableSet`].
const TASK: usize = if cfg!(test) { 64 } else { 1 << 12 };

/// One of the queries in the file.
struct Query<'a> {
    zkey: &'a Zkey,
    name: &'static str,
    section: Section,
    /// Called after each read, with the number of bytes read.
    progress: &'a (dyn Fn(u64) + Sync),
}

impl Zkey {
    /// The wires that are in no constraint, in order. Their points in L are at infinity, which no backend
    /// accepts. So [`Self::read_points`] substitutes the generator for those points, and a witness must have
    /// 0 on those wires.
    pub(crate) fn unused_wires(&self) -> Result<Vec<usize>, FileError> {
        let l = Query { zkey: self, name: "L", section: self.sections.l, progress: &|_| () };
        let unused_among = |range: Range<usize>| {
            let wires = (self.inputs + range.start..).zip(l.read_unchecked::<G1>(range)?);
            Ok(Vec::from_iter(wires.filter(|(_, point)| is_infinity(point)).map(|(wire, _)| wire)))
        };
        self.reading(|| {
            let parts: Result<Vec<_>, Damage> =
                tasks(self.wires - self.inputs).map(unused_among).collect();
            Ok(parts?.concat())
        })
    }

    /// Reads the proving key, in coset form. `circuit` must have the matrices A and B of this file.
    pub(crate) fn read_points(
        &self,
        circuit: &CompiledCircuit,
        progress: Progress<'_>,
    ) -> Result<ProvingKey, FileError> {
        let body = &self.sections;
        let total = body.h.length + body.l.length + body.a.length + body.b.length;
        let progress = &|bytes| progress(bytes, total);
        let query = |name, section| Query { zkey: self, name, section, progress };
        let circuit = circuit.view();
        self.reading(|| {
            let sizes =
                [circuit.variables as usize, circuit.inputs as usize, circuit.domain_size()];
            require!(
                sizes == [self.wires, self.inputs, self.domain.n],
                "it is for a circuit of other sizes"
            );
            let mut outcome = Ok(());
            let key =
                ProvingKey::generate(&circuit, Basis::Coset, |[alpha, h, l, a], [beta, b]| {
                    alpha[0] = G1::from_affine(&self.verifying_key.alpha());
                    beta[0] = G2::from_affine(&self.verifying_key.beta());
                    outcome = (|| {
                        query("A", body.a).read_members(circuit.in_a, a)?;
                        query("B", body.b).read_members(circuit.in_b, b)?;
                        query("L", body.l).read_l(l)?;
                        query("H", body.h).read_h(h)
                    })();
                });
            outcome.and(key.map_err(Damage::Memory))
        })
    }
}

fn tasks(count: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    (0..count).into_par_iter().step_by(TASK).map(move |first| first..count.min(first + TASK))
}

impl Query<'_> {
    fn read_unchecked<P: Pod>(&self, range: Range<usize>) -> Result<Vec<P>, Damage> {
        let mut points = bytemuck::zeroed_vec::<P>(range.len());
        let offset = self.section.start + (range.start * size_of::<P>()) as u64;
        self.zkey.file.read_into(bytemuck::cast_slice_mut(&mut points), offset)?;
        (self.progress)(size_of_val(&points[..]) as u64);
        Ok(points)
    }

    /// Reads points, and fails unless each is on its curve or at infinity.
    fn read<P: OnCurve>(&self, range: Range<usize>) -> Result<Vec<P>, Damage> {
        let points = self.read_unchecked::<P>(range.clone())?;
        for (index, point) in range.zip(&points) {
            require!(
                is_sound(point),
                "point {index} of its query {} is not on the curve",
                self.name
            );
        }
        Ok(points)
    }

    /// Copies the points of the wires in `set` to `target`. Fails unless those points are finite, and the
    /// points of all other wires are at infinity.
    fn read_members<P: OnCurve>(
        &self,
        set: VariableSet<'_>,
        mut target: &mut [P],
    ) -> Result<(), Damage> {
        let parts = set.words.chunks(TASK / 64).map(|words| {
            let members: usize = words.iter().map(|word| word.count_ones() as usize).sum();
            target.split_off_mut(..members).expect("the key has a point for each member")
        });
        tasks(self.zkey.wires).zip(Vec::from_iter(parts)).try_for_each(|(wires, part)| {
            populate(part);
            let mut slots = part.iter_mut();
            for (wire, point) in wires.clone().zip(self.read::<P>(wires)?) {
                let is_member = set.position(wire).is_some();
                require!(
                    is_member != is_infinity(&point),
                    "point {wire} of its query {} does not fit its matrices",
                    self.name
                );
                if is_member {
                    *slots.next().expect("each member has a slot") = point;
                }
            }
            Ok(())
        })
    }

    fn read_l(&self, target: &mut [G1]) -> Result<(), Damage> {
        let stand_in = G1::from_affine(&G1Affine::generator());
        tasks(target.len()).zip(target.par_chunks_mut(TASK)).try_for_each(|(range, part)| {
            populate(part);
            for (slot, point) in part.iter_mut().zip(self.read::<G1>(range)?) {
                *slot = if is_infinity(&point) { stand_in } else { point };
            }
            Ok(())
        })
    }

    fn read_h(&self, target: &mut [G1]) -> Result<(), Damage> {
        target.par_chunks_mut(TASK).for_each(populate);
        let domain = self.zkey.domain;
        // The tasks share one lock, since the permutation scatters each task's points over all of H. A task
        // holds the lock only to copy its points, not to read and check them.
        let target = Mutex::new(target);
        tasks(domain.n).try_for_each(|range| {
            let points = self.read::<G1>(range.clone())?;
            require!(!points.iter().any(is_infinity), "a point of its query H is at infinity");
            let mut target = target.lock();
            range.zip(points).for_each(|(index, point)| target[domain.h_position(index)] = point);
            Ok(())
        })
    }
}
