//! The allocator that a node runs best with. The library does not install it; each program that runs nodes does.

/// Install it with `#[global_allocator]`.
///
/// A request is made of small blocks that one thread allocates and another frees, which is slow with glibc's. Huge
/// pages are off, as each would make a few blocks resident at 2 MiB.
pub use mimalloc::MiMalloc as Allocator;

/// Returns freed memory to the system now. An idle node would keep it, as that is otherwise done while allocating.
pub(crate) fn give_back() {
    mimalloc::collect(true);
}
