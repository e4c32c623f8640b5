//! Allocates from the server, so that the module's memory counts towards `maxmemory`.

use crate::base::counters::{MEMORY_BYTES, MEMORY_PEAK_BYTES};
use redis_module::alloc::RedisAlloc;
use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

/// Outside a server, as in tests and benchmarks, it is the system's allocator.
struct ServerAllocator;

fn in_server() -> bool {
    // SAFETY: the pointer is written only at the start of loading, before any allocation.
    unsafe { optional_api!(RedisModule_Alloc).is_some() }
}

// SAFETY: both allocators are sound, and the choice between them is made before the first
// allocation and never changes, so each block goes back to where it came from.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !in_server() {
            // SAFETY: the caller's contract is passed on unchanged.
            return unsafe { System.alloc(layout) };
        }
        MEMORY_PEAK_BYTES.raise_to(MEMORY_BYTES.add(layout.size() as u64));
        // SAFETY: as above.
        unsafe { RedisAlloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !in_server() {
            // SAFETY: the caller's contract is passed on unchanged.
            return unsafe { System.dealloc(block, layout) };
        }
        MEMORY_BYTES.subtract(layout.size() as u64);
        // SAFETY: as above.
        unsafe { RedisAlloc.dealloc(block, layout) }
    }
}
