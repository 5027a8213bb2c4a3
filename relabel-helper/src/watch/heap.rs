//! Keeps the memory of a process that runs for months from creeping up under glibc's allocator.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no safe wrapper has these calls"))]

/// Has all threads allocate from one heap. Call it before starting any.
///
/// By default glibc gives threads up to eight heaps for each core, and each heap stays as large as
/// the largest repair that has ever used it. That is about 5 MiB apiece on a full node.
pub fn share_one() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the kernel. By itself, glibc returns only those at the end of the heap.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and locks the heap while it works.
    unsafe {
        libc::malloc_trim(0);
    }
}
