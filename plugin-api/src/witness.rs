//! A packed assignment: a bit for each variable that is 0 or 1, and 32 bytes only for the rest.

use abi_stable::StableAbi;
use abi_stable::std_types::RSlice;

use crate::Scalar;

/// A bitmap of variables with a rank index, which gives a member's position in constant time.
///
/// The host owns both arrays. They have one entry for every 64 variables, rounded up.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct VariableSet<'a> {
    /// Variable i is a member if bit `i % 64` of word `i / 64` is set. Spare bits are clear.
    pub words: RSlice<'a, u64>,
    /// For each word, the number of members in the words before it.
    pub ranks: RSlice<'a, u32>,
}

impl VariableSet<'_> {
    /// The number of members before `variable`, or `None` if `variable` is not a member.
    #[inline]
    pub fn position(&self, variable: usize) -> Option<usize> {
        let word = self.words[variable / 64];
        let bit = 1 << (variable % 64);
        (word & bit != 0)
            .then(|| self.ranks[variable / 64] as usize + (word & (bit - 1)).count_ones() as usize)
    }

    /// The number of members.
    pub fn count(&self) -> usize {
        let last = self.words.last().zip(self.ranks.last());
        last.map_or(0, |(word, &rank)| rank as usize + word.count_ones() as usize)
    }
}

/// The value of every variable of a [`Circuit`](crate::Circuit). A variable is either packed, as one bit,
/// or wide, as a whole field element.
///
/// The values should satisfy the circuit. If they do not, a backend may return any proof, except under a
/// [`CosetKey`](crate::CosetKey).
///
/// The host owns the arrays and lends them, read-only, until `prove` returns. They are secret:
/// keep them out of logs.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Witness<'a> {
    /// The variables that are 1 and not wide, as the words of a [`VariableSet`].
    pub ones: RSlice<'a, u64>,
    /// The variables whose value is in `values`. Every input is among them. A wide value can be
    /// anything, 0 and 1 too.
    pub wide: VariableSet<'a>,
    /// The values of the wide variables, in the order of the variables.
    pub values: RSlice<'a, Scalar>,
}

/// The value of one variable, as a [`Witness`] holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// A packed 0.
    Zero,
    /// A packed 1.
    One,
    /// Any element of the field.
    Wide(Scalar),
}

impl Witness<'_> {
    /// The value of `variable`.
    #[inline]
    pub fn get(&self, variable: usize) -> Value {
        match self.wide.position(variable) {
            Some(position) => Value::Wide(self.values[position]),
            None if self.ones[variable / 64] >> (variable % 64) & 1 == 1 => Value::One,
            None => Value::Zero,
        }
    }
}
