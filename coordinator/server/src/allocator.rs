//! The allocator of every program that can run a node.
//!
//! A request is made of small blocks that one thread allocates and another frees, which is slow with glibc's. Huge
//! pages are off, as each would make a few blocks resident at 2 MiB.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns freed memory to the system now. An idle node would keep it, as that is otherwise done while allocating.
pub(crate) fn give_back() {
    mimalloc::collect(true);
}
