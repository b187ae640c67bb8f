use super::*;
use crate::driver::Ptr;
use crate::testing::{held_bytes, open};

fn bump(len: usize) -> Arena {
    Arena::Bump(Span { ptr: Ptr::NULL, len })
}

/// Allocates `len` bytes, and returns their address.
fn address(arena: &mut Arena, len: usize) -> usize {
    arena.alloc::<u8>(len).unwrap().ptr.address()
}

#[test]
fn buffers_are_aligned_and_do_not_overlap() {
    let mut arena = bump(4 * ALIGN);
    assert_eq!([1, ALIGN + 1, 0, ALIGN].map(|len| address(&mut arena, len) / ALIGN), [0, 1, 3, 3]);
    assert_eq!(arena.alloc::<u8>(1).err().unwrap().class, ErrorClass::INTERNAL);
}

#[test]
fn the_estimated_size_is_exactly_enough() {
    let allocate = |arena: &mut Arena| arena.alloc::<u64>(33).and(arena.alloc::<u8>(1));
    let bytes = Arena::estimate(allocate);
    assert_eq!(bytes, 3 * ALIGN);
    assert!(allocate(&mut bump(bytes)).is_ok());
    assert!(allocate(&mut bump(bytes - 1)).is_err());
}

#[test]
fn a_scope_starts_after_its_parent_and_gives_its_memory_back() {
    let mut arena = bump(2 * ALIGN);
    address(&mut arena, 1);
    assert_eq!(address(&mut arena.scope(), 1), ALIGN);
    assert_eq!(address(&mut arena, 1), ALIGN);
}

#[test]
fn scratch_comes_from_the_end_and_is_returned() {
    let mut arena = bump(4 * ALIGN);
    let work = |arena: &mut Arena, scratch: &mut Arena| {
        assert_eq!(address(scratch, ALIGN), 3 * ALIGN);
        assert!(scratch.alloc::<u8>(1).is_err());
        assert_eq!(address(arena, ALIGN), 0);
        arena.alloc::<u8>(2 * ALIGN + 1)
    };
    assert!(arena.with_scratch(ALIGN, work).is_err());
    assert!(arena.with_scratch(3 * ALIGN + 1, |_, _| Ok(())).is_err());
    assert_eq!(address(&mut arena, 3 * ALIGN), ALIGN);
}

#[test]
fn separate_buffers_obey_the_limit_and_are_freed_with_their_scope() {
    let cuda = open(1 << 20, &[]);
    let mut arena =
        Arena::Allocate { gpu: cuda.gpu.clone(), buffers: Vec::new(), remaining: 2 * ALIGN };
    address(&mut arena, 100);
    let mut scope = arena.scope();
    address(&mut scope, 20);
    assert!(scope.alloc::<u8>(1).is_err());
    assert_eq!(held_bytes(&cuda), 120);
    drop(scope);
    assert_eq!(held_bytes(&cuda), 100);
}
