//! Returns freed memory to the system.

use std::{convert::Infallible, time::Duration};

const INTERVAL: Duration = Duration::from_secs(20);

/// By itself glibc only returns the top of its heap, so one live allocation keeps all that a burst of work freed below it.
pub async fn keep_returning_freed_memory() -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        return_freed_memory();
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library has no such call")]
fn return_freed_memory() {
    // SAFETY: it takes no pointer, and locks each heap that it trims.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn return_freed_memory() {}
