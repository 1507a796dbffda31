//! A wall clock of its own for one program, which a test can step. The machine's clock is never touched.

use std::{fs::OpenOptions, io::Write, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::Lab;

pub struct WallClock {
    library: PathBuf,
    offset: PathBuf,
}

impl WallClock {
    pub fn new(lab: &Lab) -> Result<Self> {
        let name = format!("clock-{:08x}", fastrand::u32(..));
        let source = lab.sandbox.write(&format!("{name}.c"), include_str!("wall_clock.c"))?;
        // The sandbox may be on a file system from which no code can be run.
        let library = std::env::current_exe()?.with_file_name(format!("{name}.so"));
        let built = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).output();
        let built = built.context("cannot run cc")?;
        ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Ok(Self { library, offset: lab.sandbox.write(&name, 0_i64.to_ne_bytes())? })
    }

    /// Has `command` see this clock.
    pub fn apply_to(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library).env("DECANT_LAB_CLOCK", &self.offset);
    }

    /// Sets the clock to be this many minutes ahead of the true time.
    pub fn set_ahead(&self, minutes: i64) -> Result<()> {
        // It is written in place, since the program has it mapped.
        Ok(OpenOptions::new().write(true).open(&self.offset)?.write_all(&(minutes * 60).to_ne_bytes())?)
    }
}

impl Drop for WallClock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.library);
    }
}
