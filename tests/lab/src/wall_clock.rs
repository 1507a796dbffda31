//! Gives one program its own wall clock, which a test can step forwards or backwards. A preloaded library shifts the
//! time that the program sees, so the system clock is never changed.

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
        // The library is placed next to the running executable, because the sandbox may be on a `noexec` file system.
        let library = std::env::current_exe()?.with_file_name(format!("{name}.so"));
        let built = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).output();
        let built = built.context("cannot run cc")?;
        ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Ok(Self { library, offset: lab.sandbox.write(&name, 0_i64.to_ne_bytes())? })
    }

    /// Makes the program that `command` starts see this clock instead of the system's wall clock.
    pub fn apply_to(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library).env("DECANT_LAB_CLOCK", &self.offset);
    }

    /// Sets the clock to `minutes` ahead of the true time. A negative value sets the clock behind the true time.
    pub fn set_ahead(&self, minutes: i64) -> Result<()> {
        // The file is overwritten in place, without truncation, because the program has mapped the file into memory.
        Ok(OpenOptions::new().write(true).open(&self.offset)?.write_all(&(minutes * 60).to_ne_bytes())?)
    }
}

impl Drop for WallClock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.library);
    }
}
