//! A mock CUDA driver for unit tests. It counts device memory and can fail any call; it runs no
//! kernel and copies nothing. Each thread has a card of its own, so tests run in parallel.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::raw::CUresult;
use super::{CONTEXT_BYTES, DRIVER_BYTES};

const SUCCESS: CUresult = 0;
const INVALID_VALUE: CUresult = 1;
const OUT_OF_MEMORY: CUresult = 2;

/// A function that is given the name of each driver call first. If it returns a result code, the call returns
/// that code and does nothing else.
type Hook = Rc<dyn Fn(&'static str) -> Option<CUresult>>;

#[derive(Default)]
struct Card {
    free_bytes: usize,
    /// The card's size. `None` stands for a huge card, on which other programs hold all memory that is not
    /// free.
    total_bytes: Option<usize>,
    driver_version: Option<i32>,
    /// The length of each page-locked range of host memory, by address.
    registrations: BTreeMap<usize, usize>,
    /// The length of each device allocation, by address.
    allocations: BTreeMap<usize, usize>,
    host_allocations: Vec<Vec<u8>>,
}

thread_local! {
    static CARD: RefCell<Card> = RefCell::default();
    static HOOK: RefCell<Option<Hook>> = RefCell::default();
}

/// Sets the memory that the backend sees as free, as another program on the card would.
pub(crate) fn set_free_bytes(bytes: usize) {
    CARD.with_borrow_mut(|card| card.free_bytes = bytes + DRIVER_BYTES as usize);
}

/// Shrinks the card to the memory that is free now plus one context, so that no other program seems to hold
/// any.
pub(crate) fn remove_other_programs() {
    CARD.with_borrow_mut(|card| card.total_bytes = Some(card.free_bytes + CONTEXT_BYTES as usize));
}

pub(crate) fn set_driver_version(version: i32) {
    CARD.with_borrow_mut(|card| card.driver_version = Some(version));
}

pub(crate) fn locked_bytes() -> usize {
    CARD.with_borrow(|card| card.registrations.values().sum())
}

/// Runs `work` with a [`Hook`] installed.
pub(crate) fn with_hook<T>(
    hook: impl Fn(&'static str) -> Option<CUresult> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    HOOK.set(Some(Rc::new(hook)));
    let output = work();
    HOOK.set(None);
    output
}

/// The names of the driver calls that `work` makes, in order.
pub(crate) fn record(work: impl FnOnce()) -> Vec<&'static str> {
    let calls = Rc::new(RefCell::new(Vec::new()));
    let log = calls.clone();
    let hook = move |name| {
        log.borrow_mut().push(name);
        None
    };
    with_hook(hook, work);
    calls.take()
}

/// # Safety
///
/// `arguments` must be valid for the driver's function `name`.
pub(super) unsafe fn call(name: &'static str, arguments: &[usize]) -> CUresult {
    if let Some(status) = HOOK.with_borrow(Clone::clone).and_then(|hook| hook(name)) {
        return status;
    }
    let output = |value: usize| {
        // SAFETY: this is used only for functions whose first argument points to a 64-bit output.
        unsafe { (arguments[0] as *mut usize).write(value) }
    };
    // SAFETY: this is used only for functions whose first argument points to an `int` output.
    let output_int = |value: i32| unsafe { (arguments[0] as *mut i32).write(value) };
    CARD.with_borrow_mut(|card| {
        match name {
            // The real driver answers this way for a result code that it does not know.
            "cuGetErrorString" => return INVALID_VALUE,
            "cuDeviceGetCount" | "cuDeviceGetAttribute" => output_int(1),
            "cuOccupancyMaxActiveBlocksPerMultiprocessor" => output_int(2),
            "cuDriverGetVersion" => output_int(card.driver_version.unwrap_or(13_000)),
            "cuMemGetInfo_v2" => {
                output(card.free_bytes);
                // SAFETY: the second argument points to a `size_t` output.
                unsafe { (arguments[1] as *mut usize).write(card.total_bytes.unwrap_or(1 << 40)) }
            }
            "cuMemHostRegister_v2" => drop(card.registrations.insert(arguments[0], arguments[1])),
            "cuMemHostUnregister" => drop(card.registrations.remove(&arguments[0])),
            "cuMemAlloc_v2" if arguments[1] > card.free_bytes => return OUT_OF_MEMORY,
            "cuMemAlloc_v2" => {
                let last = card.allocations.last_key_value();
                let address = last.map_or(1, |(start, len)| start + len).next_multiple_of(256);
                card.allocations.insert(address, arguments[1]);
                card.free_bytes -= arguments[1];
                output(address);
            }
            "cuMemFree_v2" => {
                card.free_bytes += card.allocations.remove(&arguments[0]).expect("a double free");
            }
            "cuMemHostAlloc" => {
                output(card.host_allocations.push_mut(vec![0; arguments[1]]).as_mut_ptr() as usize);
            }
            "cuMemFreeHost" => {
                card.host_allocations.retain(|bytes| bytes.as_ptr() as usize != arguments[0]);
            }
            _ => {}
        }
        SUCCESS
    })
}
