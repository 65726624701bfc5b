//! The `shardfs` command.

use std::alloc::{GlobalAlloc, Layout, System};

use nix::libc;

/// From this size on, glibc maps fresh memory for every allocation and never reuses it.
const ALWAYS_MAPPED: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// The system's allocator, asking for huge pages for large buffers.
///
/// A Parquet page of images is tens of megabytes. Faulting its buffers in 4 KiB at a time costs
/// more than decoding it.
struct HugePageAllocator;

#[global_allocator]
static ALLOCATOR: HugePageAllocator = HugePageAllocator;

fn with_huge_pages(buffer: *mut u8, layout: Layout) -> *mut u8 {
    if layout.size() >= ALWAYS_MAPPED && !buffer.is_null() {
        let skipped = buffer.align_offset(HUGE_PAGE);
        let len = (layout.size() - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies inside the allocation, and this advice changes no contents.
        unsafe { libc::madvise(buffer.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
    buffer
}

// SAFETY: every method passes its arguments to `System`, and returns what that returns.
#[allow(unsafe_op_in_unsafe_fn)]
unsafe impl GlobalAlloc for HugePageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        with_huge_pages(System.alloc(layout), layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        with_huge_pages(System.alloc_zeroed(layout), layout)
    }

    unsafe fn realloc(&self, buffer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        System.realloc(buffer, layout, size)
    }

    unsafe fn dealloc(&self, buffer: *mut u8, layout: Layout) {
        System.dealloc(buffer, layout);
    }
}

/// glibc allows eight heaps a core, and each keeps what was freed in it. Work moves between many
/// threads here, so that many heaps would hold several times the memory in use.
#[cfg(target_env = "gnu")]
fn limit_heaps() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    // SAFETY: this only sets a parameter of the allocator, before any other thread exists.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.clamp(2, 32) as i32 + 1) };
}

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    limit_heaps();
    shardfs::run()
}
