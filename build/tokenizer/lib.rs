//! The tokenizer and llguidance as one archive: two would each bring a copy of Rust's runtime, and could not be linked.
//!
//! Its allocator counts, so that the memory budget can be told what a grammar takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

pub use llguidance::ffi;
pub mod binding;

/// The bytes that a thread has allocated less those that it has freed, and the most that this came to.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Growth {
    kept: i64,
    peak: i64,
}

thread_local! {
    static GROWTH: Cell<Growth> = const { Cell::new(Growth { kept: 0, peak: 0 }) };
}

/// Returns the calling thread's growth since its last call.
#[no_mangle]
pub extern "C" fn sluice_take_growth() -> Growth {
    GROWTH.take()
}

fn grow(bytes: i64) {
    let Growth { kept, peak } = GROWTH.get();
    GROWTH.set(Growth { kept: kept + bytes, peak: peak.max(kept + bytes) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        grow(layout.size() as i64);
        System.alloc(layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        grow(layout.size() as i64);
        System.alloc_zeroed(layout)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        grow(size as i64 - layout.size() as i64);
        System.realloc(block, layout, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        grow(-(layout.size() as i64));
        System.dealloc(block, layout)
    }
}
