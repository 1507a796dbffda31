//! Reads a process's use of CPU, memory and file descriptors from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

pub fn cpu_seconds(process: u32) -> Result<f64> {
    let mut nanoseconds = 0.;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        nanoseconds +=
            fs::read_to_string(thread?.path().join("schedstat"))?.split(' ').next().context("empty")?.parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}

pub fn peak_mib(process: u32) -> Result<f64> {
    mib(process, "VmHWM:")
}

pub fn resident_mib(process: u32) -> Result<f64> {
    mib(process, "VmRSS:")
}

pub fn open_files(process: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

fn mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.)
}
