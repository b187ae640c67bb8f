//! Lets callers compile for architectures other than x86-64, where their work in lanes never runs.

use blstrs::Scalar as Fr;

use crate::Lanes;

/// Eight scalars. None can exist on this architecture.
#[derive(Clone, Copy)]
pub enum Fr8 {}

/// Never runs `work`.
pub fn with_ifma<T>(_work: impl FnOnce() -> T) -> Option<T> {
    None
}

impl From<Fr> for Fr8 {
    fn from(_: Fr) -> Self {
        panic!("the processor has no IFMA")
    }
}

impl From<[Fr; 8]> for Fr8 {
    fn from([scalar, ..]: [Fr; 8]) -> Self {
        scalar.into()
    }
}

impl From<Fr8> for [Fr; 8] {
    fn from(lanes: Fr8) -> Self {
        match lanes {}
    }
}

macro_rules! operators {
    ($($Operator:ident::$method:ident),*) => {$(
        impl std::ops::$Operator for Fr8 {
            type Output = Self;

            fn $method(self, _: Self) -> Self {
                match self {}
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul);

impl Lanes for Fr8 {
    fn dot<'a>(terms: &[Self], _: impl Iterator<Item = &'a Fr>) -> Self {
        match terms[0] {}
    }
}
