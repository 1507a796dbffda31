//! This module samples a running controller while the benchmark gives it work, and reports the worst values: the most
//! open files, the peak memory, and the failed and slowest `/healthz` probes.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use decant_lab::{controller::Controller, usage};

#[derive(Default)]
pub struct Peaks {
    files: usize,
    mib: f64,
    probes: usize,
    failed_probes: usize,
    slowest_probe: Duration,
}

impl Peaks {
    pub fn during<T>(controller: &Controller, work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let is_done = AtomicBool::new(false);
        let (result, peaks) = std::thread::scope(|scope| {
            let peaks = scope.spawn(|| {
                let mut peaks = Self::default();
                while !is_done.load(Ordering::Relaxed) {
                    peaks.sample(controller);
                    std::thread::sleep(Duration::from_millis(100));
                }
                peaks
            });
            let result = work();
            is_done.store(true, Ordering::Relaxed);
            (result, peaks.join().expect("it does not panic"))
        });
        Ok((result?, Self { mib: usage::peak_mib(controller.id())?, ..peaks }))
    }

    fn sample(&mut self, controller: &Controller) {
        self.files = self.files.max(usage::open_files(controller.id()).unwrap_or_default());
        let asked = Instant::now();
        self.probes += 1;
        self.failed_probes += usize::from(!controller.get("/healthz").is_ok_and(|(status, _)| status == 200));
        self.slowest_probe = self.slowest_probe.max(asked.elapsed());
    }
}

impl fmt::Display for Peaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { files, mib, probes, failed_probes, slowest_probe } = self;
        write!(
            f,
            "at most {files} open files and {mib:.1} MiB; {failed_probes} of {probes} probes failed, and the slowest took {slowest_probe:.0?}"
        )
    }
}
