//! Periodically returns freed memory to the operating system, so that the process shrinks again after a burst of work.
//!
//! This is done only on Linux with glibc. On other targets the task has no effect.

use std::{convert::Infallible, time::Duration};

const INTERVAL: Duration = Duration::from_secs(20);

/// Trims the heap every 20 s, and never returns.
///
/// By itself, glibc returns only the top of its heap. One live allocation there would keep all the memory that a burst
/// of work has freed below it.
pub async fn keep_returning_freed_memory() -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        return_freed_memory();
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library has no such call")]
fn return_freed_memory() {
    // SAFETY: `malloc_trim` takes no pointer, and locks each heap that it trims.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn return_freed_memory() {}
