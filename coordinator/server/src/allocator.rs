//! Keeps a node's resident memory level.
//!
//! glibc gives threads arenas of their own, up to eight for each core, and each arena keeps its peak. Resident
//! memory then creeps although the heap in use does not.

/// Makes all threads share two arenas. Call it before any thread starts.
pub fn share_arenas() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "the setting has no safe interface")]
    // SAFETY: `mallopt` takes two integers, and sets the limit under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
