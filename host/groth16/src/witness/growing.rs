//! A witness that is read while it is written, so that a backend can start on its first values.
//!
//! The writer first lays the witness out: its counts, its set of wide variables, its inputs and its prefix.
//! It then writes the blocks in order, and counts the finished values in the buffer's last section. Readers,
//! in this process or in another, touch only what that count covers. No part is written once it is covered.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use ff::Field;
use proofbay_plugin_api::{Scalar, VariableSet};
use rayon::prelude::*;

use super::{
    BlockShape, COUNTS, ONES, PackedWitness, RANKS, VALUES, WIDE, WitnessWriter, count, merge_bits,
    rank, reuse_or_allocate, section_lengths, too_many_variables,
};
use crate::circuit::SIZE_LIMIT;
use crate::convert::to_abi;
use crate::pages::populate;
use crate::shared_buffer::SharedBuffer;
use crate::{Fr, WitnessError};

/// The section with the number of finished values, or with one of the two constants below.
const PROGRESS: usize = VALUES + 1;
const WHOLE: u64 = u64::MAX;
const ABANDONED: u64 = u64::MAX - 1;

/// One thread in this many writes no blocks. The reader needs those cores, to move the values to its device as
/// fast as they come.
const SPARED_THREADS: usize = 4;

/// The writer's end of a witness that is laid out, and still lacks its blocks. Dropping it abandons the
/// witness.
pub struct BegunWitness {
    partial: PartialWitness,
    shape: Arc<BlockShape>,
    blocks: usize,
    /// Where the first block's inputs, private variables and wide values go.
    first_input: usize,
    first_private: usize,
    first_value: usize,
    is_fresh: bool,
}

/// A reader's end of a [`BegunWitness`]. Clones share its memory.
#[derive(Clone)]
pub struct PartialWitness(Arc<SharedBuffer>);

/// How much of a [`PartialWitness`] has been written.
pub enum Written<'a> {
    /// These first wide values.
    Values(&'a [Scalar]),
    /// Everything.
    Whole(PackedWitness),
    /// The writer has given up.
    Abandoned,
}

impl BegunWitness {
    /// Lays out a witness of a `prefix` and then `blocks` blocks of one `shape`. `inputs` are the public
    /// inputs of both, without the constant 1. `reusable` is as for [`PackedWitness::from_writers`].
    pub fn new(
        prefix: &WitnessWriter,
        blocks: usize,
        shape: Arc<BlockShape>,
        inputs: &[Fr],
        reusable: Option<PackedWitness>,
    ) -> Result<Self, WitnessError> {
        let [input_count, variables, wide_values] = count(prefix.size(), shape.size, blocks);
        if variables > SIZE_LIMIT {
            return Err(too_many_variables());
        }
        let inputs = Vec::from_iter([Fr::ONE].iter().chain(inputs).copied().map(to_abi));
        if inputs.len() != input_count || !inputs[1..].starts_with(&prefix.inputs) {
            return Err(other_inputs());
        }
        let lengths = [&section_lengths(variables, wide_values)[..], &[size_of::<u64>()]].concat();
        let (mut buffer, is_fresh) = reuse_or_allocate(&lengths, reusable)?;
        let first_private = input_count + prefix.privates;
        let first_value = input_count + prefix.values.len();
        if is_fresh {
            buffer.make_huge(0..buffer.start_of(VALUES) + size_of::<Scalar>() * first_value);
        }

        let [counts, ones, wide, ranks, values, progress] = buffer.sections_mut();
        counts.copy_from_slice(bytemuck::cast_slice(&[input_count as u32, variables as u32]));
        let [ones, wide] = [ones, wide].map(bytemuck::cast_slice_mut::<_, u64>);
        if !is_fresh {
            ones.fill(0);
            wide.fill(0);
        }
        merge_bits(ones, input_count, &prefix.ones);
        (0..input_count).for_each(|input| wide[input / 64] |= 1 << (input % 64));
        merge_bits(wide, input_count, &prefix.wide);
        for block in 0..blocks {
            merge_bits(wide, first_private + block * shape.size.privates, &shape.wide);
        }
        rank(wide, bytemuck::cast_slice_mut(ranks));
        let values = bytemuck::cast_slice_mut::<_, Scalar>(values);
        values[..input_count].copy_from_slice(&inputs);
        values[input_count..first_value].copy_from_slice(&prefix.values);
        progress.copy_from_slice(&(first_value as u64).to_ne_bytes());

        let partial = PartialWitness(buffer.into());
        let first_input = 1 + prefix.inputs.len();
        Ok(Self { partial, shape, blocks, first_input, first_private, first_value, is_fresh })
    }

    /// A reader's end of this witness.
    pub fn partial(&self) -> PartialWitness {
        self.partial.clone()
    }

    /// Writes the blocks. `fill` writes one, and is called for several in parallel, from the first block on.
    /// If several blocks fail, the error is that of any of them.
    pub fn finish(
        self,
        fill: &(dyn Fn(usize, &mut WitnessWriter) -> Result<(), WitnessError> + Sync),
    ) -> Result<PackedWitness, WitnessError> {
        let (buffer, size) = (&*self.partial.0, self.shape.size);
        let values = self.partial.section::<Scalar>(VALUES);
        // SAFETY: `new` has written the inputs, and nothing writes them again. Only `self` writes the rest,
        // and readers reach a part of it only after `publish` has covered that part. By then the reference to
        // that part has had its last use.
        let (inputs, mut values, ones) = unsafe {
            let first = values.cast::<Scalar>();
            (
                std::slice::from_raw_parts(first, self.partial.inputs()),
                std::slice::from_raw_parts_mut(
                    first.add(self.first_value),
                    values.len() - self.first_value,
                ),
                &mut *self.partial.section::<u64>(ONES),
            )
        };
        // Neighbouring blocks share a word of the bitmap, hence the lock.
        let ones = Mutex::new(ones);
        // Which blocks are finished, and how many of the first ones.
        let finished = Mutex::new((vec![false; self.blocks], 0));

        let write = |writer: &mut WitnessWriter, block: usize, destination: &mut [Scalar]| {
            if self.is_fresh {
                let first_value = self.first_value + block * size.values;
                let start = buffer.start_of(VALUES) + size_of::<Scalar>() * first_value;
                buffer.make_huge(start..start + size_of_val(destination));
            }
            writer.clear();
            fill(block, writer)?;
            if !self.shape.is_of(writer) {
                let problem = format!("block {block} allocates other variables than the first");
                return Err(WitnessError::Refused(problem));
            } else if !inputs[self.first_input + block * size.inputs..].starts_with(&writer.inputs)
            {
                return Err(other_inputs());
            }
            if self.is_fresh {
                populate(destination);
            }
            destination.copy_from_slice(&writer.values);
            let ones = &mut ones.lock().expect("merging does not panic");
            merge_bits(ones, self.first_private + block * size.privates, &writer.ones);
            Ok(())
        };
        let publish = |block: usize| {
            let (is_finished, count) = &mut *finished.lock().expect("counting does not panic");
            is_finished[block] = true;
            *count += is_finished[*count..].iter().take_while(|&&is_finished| is_finished).count();
            self.publish((self.first_value + *count * size.values) as u64);
        };
        let blocks = (0..self.blocks).map(|block| (block, super::take(&mut values, size.values)));
        let blocks = Mutex::new(Some(blocks));
        let unstarted = || blocks.lock().expect("taking a block does not panic");
        let write_blocks = |_| {
            let mut writer = WitnessWriter::with_room(size);
            for (block, destination) in std::iter::from_fn(|| unstarted().as_mut()?.next()) {
                write(&mut writer, block, destination).inspect_err(|_| *unstarted() = None)?;
                publish(block);
            }
            Ok::<_, WitnessError>(())
        };
        let threads = rayon::current_num_threads();
        (0..threads - threads / SPARED_THREADS).into_par_iter().try_for_each(write_blocks)?;
        self.publish(WHOLE);
        Ok(PackedWitness(self.partial.0.clone()))
    }

    fn publish(&self, progress: u64) {
        self.partial.progress().store(progress, Ordering::Release);
    }
}

impl Drop for BegunWitness {
    fn drop(&mut self) {
        if self.partial.progress().load(Ordering::Relaxed) != WHOLE {
            self.publish(ABANDONED);
        }
    }
}

impl PartialWitness {
    /// The witness in a buffer that another process has sent.
    ///
    /// # Safety
    ///
    /// `buffer` must map the [`Self::fd`] of a partial witness.
    pub unsafe fn from_buffer_unchecked(buffer: SharedBuffer) -> Self {
        Self(buffer.into())
    }

    /// The descriptor to send to another process.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.fd()
    }

    /// As [`PackedWitness::inputs`].
    pub fn inputs(&self) -> usize {
        self.laid_out::<u32>(COUNTS)[0] as usize
    }

    /// As [`PackedWitness::variables`].
    pub fn variables(&self) -> usize {
        self.laid_out::<u32>(COUNTS)[1] as usize
    }

    /// The wide variables of the whole witness.
    pub fn wide(&self) -> VariableSet<'_> {
        VariableSet { words: self.laid_out(WIDE).into(), ranks: self.laid_out(RANKS).into() }
    }

    /// How much has been written by now.
    pub fn written(&self) -> Written<'_> {
        // Another process maps the buffer read-only, where only a relaxed load is sure to work.
        let progress = self.progress().load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        match progress {
            WHOLE => Written::Whole(PackedWitness(self.0.clone())),
            ABANDONED => Written::Abandoned,
            // SAFETY: the writer has finished these values, and does not write them again.
            count => Written::Values(unsafe {
                std::slice::from_raw_parts(self.section::<Scalar>(VALUES).cast(), count as usize)
            }),
        }
    }

    /// One of the sections that [`BegunWitness::new`] has written in full.
    fn laid_out<T: Pod>(&self, index: usize) -> &[T] {
        // SAFETY: nothing writes these sections again.
        unsafe { &*self.section(index) }
    }

    fn progress(&self) -> &AtomicU64 {
        // SAFETY: the section is aligned, lives as long as `self`, and is written only through this atomic.
        unsafe { AtomicU64::from_ptr(self.section::<u64>(PROGRESS).cast()) }
    }

    fn section<T: Pod>(&self, index: usize) -> *mut [T] {
        let bytes = self.0.raw_section(index);
        std::ptr::slice_from_raw_parts_mut(bytes.cast(), bytes.len() / size_of::<T>())
    }
}

fn other_inputs() -> WitnessError {
    WitnessError::Refused("the witness has other public inputs than its statement".into())
}

#[cfg(test)]
mod tests;
