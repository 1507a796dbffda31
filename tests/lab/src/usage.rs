//! Reads a process's use of CPU, memory and file descriptors from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// Returns the CPU time of the whole process, to a hundredth of a second. The threads' own counters are more precise,
/// but a sum of them would lose the time of each thread that has ended.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The user time and the system time are the 12th and 13th fields after the program's name.
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.)
}

pub fn peak_mib(process: u32) -> Result<f64> {
    mib(process, "VmHWM:")
}

/// Returns the memory that the process has allocated and touched, such as its heap and its stacks. The resident set
/// would also count the pages of the program's own file, which the kernel drops and reloads as it sees fit.
pub fn anonymous_mib(process: u32) -> Result<f64> {
    Ok(mib(process, "RssAnon:")? + mib(process, "VmSwap:")?)
}

pub fn open_files(process: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

fn mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.)
}
