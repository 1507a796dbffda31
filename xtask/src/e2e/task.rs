//! This module reads the state of a container's first process from `/proc`, so that the test can rely on the kernel and
//! not on what the kubelet reports. containerd calls such a process a task.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

pub struct Task(PathBuf);

impl Task {
    pub fn new(id: u32) -> Self {
        Self(format!("/proc/{id}").into())
    }

    pub fn is_alive(&self) -> bool {
        self.0.exists()
    }

    /// Returns the first word of the value of `field` in the process's `/proc/PID/status` file.
    pub fn status(&self, field: &str) -> Result<String> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.and_then(|value| value.split_whitespace().next()).with_context(|| format!("no {field}"))?.to_owned())
    }

    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        Ok(self.status(field)?.parse::<f64>()? / 1024.0)
    }

    /// Returns the paths of the files that the process has mapped into memory. Consecutive mappings of the same file
    /// are listed once.
    pub fn mapped_files(&self) -> Result<Vec<String>> {
        let maps = fs::read_to_string(self.0.join("maps"))?;
        let mut files: Vec<_> = maps.lines().filter_map(|line| Some(line[line.find('/')?..].to_owned())).collect();
        files.dedup();
        Ok(files)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(self.0.join("stat"))?;
        // The user time and the system time are the 12th and 13th fields after the process's name, which is in
        // parentheses and may contain spaces.
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }
}
