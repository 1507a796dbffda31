//! Runs a command in a real pseudo-terminal, and emulates the screen that a person would see.

use std::{
    ffi::OsStr,
    fs::File,
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    process::{Child, Command, ExitStatus},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal},
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};

use crate::wait;

/// A terminal and the command that runs in it. The command is killed when this value is dropped.
pub struct Terminal {
    child: Mutex<Child>,
    /// The side of the pseudo-terminal that a terminal emulator has.
    emulator: File,
    /// The side that the command has. It is kept open, so that its modes can be read after the command has ended.
    device: File,
    output: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Terminal {
    /// Starts `command` with exactly the environment that has been set on it, on a screen of this size.
    pub fn run(command: &Command, columns: u16, rows: u16) -> Result<Self> {
        let emulator = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        pty::grantpt(&emulator).and(pty::unlockpt(&emulator))?;
        let path = pty::ptsname(&emulator, Vec::new())?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(OsStr::from_bytes(path.as_bytes()), flags, Mode::empty())?);
        termios::tcsetwinsize(&emulator, size(columns, rows))?;
        // setsid makes this the command's controlling terminal, without which a resize would send the command no signal.
        let mut session = Command::new("setsid");
        session
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .env("TERM", "xterm-256color");
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let child =
            session.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device.try_clone()?).spawn()?;

        let output = Arc::new(Mutex::new((vt100::Parser::new(rows.try_into()?, columns.try_into()?, 0), Vec::new())));
        let (mut reader, written) = (emulator.try_clone()?, output.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                let (parser, raw) = &mut *written.lock();
                parser.process(&bytes[..count]);
                raw.extend(&bytes[..count]);
            }
        });
        Ok(Self { child: child.into(), emulator, device, output })
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn screen(&self) -> vt100::Screen {
        self.output.lock().0.screen().clone()
    }

    /// Returns the text on the screen, with a line for each row.
    pub fn text(&self) -> String {
        let screen = self.screen();
        screen.rows(0, screen.size().1.get()).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// Returns everything that the command has written, including its escape sequences.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().1).into_owned()
    }

    /// Waits until the text on the screen is as wanted, and returns that text.
    pub fn until(&self, is_as_wanted: impl Fn(&str) -> bool) -> Result<String> {
        wait::until("the screen", || Ok(Some(self.text()).filter(|text| is_as_wanted(text))))
            .with_context(|| self.text())
    }

    pub fn press(&self, keys: &str) -> Result<()> {
        Ok((&self.emulator).write_all(keys.as_bytes())?)
    }

    pub fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.output.lock().0.screen_mut().set_size(rows.try_into()?, columns.try_into()?);
        Ok(termios::tcsetwinsize(&self.emulator, size(columns, rows))?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let child = &mut *self.child.lock();
        // Once a child has been reaped, its PID may belong to another process.
        if child.try_wait()?.is_none() {
            rustix::process::kill_process(Pid::from_child(child), signal)?;
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<ExitStatus> {
        wait::until("the command to end", || Ok(self.child.lock().try_wait()?)).with_context(|| self.text())
    }

    /// Whether the terminal is as a shell expects it: on its normal screen, with a cursor, an echo and line editing.
    pub fn is_restored(&self) -> Result<bool> {
        let (screen, modes) = (self.screen(), termios::tcgetattr(&self.device)?.local_modes);
        Ok(!screen.alternate_screen() && !screen.hide_cursor() && modes.contains(LocalModes::ECHO | LocalModes::ICANON))
    }
}

fn size(columns: u16, rows: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}
