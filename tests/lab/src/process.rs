//! Manages child processes and a scratch folder. Neither can outlive the current process, no matter how the current
//! process ends.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
pub use rustix::process::Signal;

/// A shell script that cleans up after the current process. The script keeps a list of the live child processes, from
/// the lines `+ PID` and `- PID` on its standard input. The input closes when the current process ends, even by
/// SIGKILL, and the script then kills the listed processes and removes the scratch folder.
const UNDERTAKER: &str = r#"
trap '' INT TERM HUP
live=
while read -r change id; do
  if [ "$change" = + ]; then live="$live $id"; else
    rest=; for other in $live; do [ "$other" = "$id" ] || rest="$rest $other"; done; live=$rest
  fi
done
[ -z "$live" ] || { kill -9 $live; sleep 0.2; }
rm -rf "$1"
"#;

pub struct Sandbox {
    folder: PathBuf,
    undertaker: Mutex<Child>,
}

impl Sandbox {
    pub fn new() -> Result<Arc<Self>> {
        // etcd syncs every write, so it runs much faster in `/dev/shm` than on a disk. A container's default `/dev/shm`
        // of 64 MB is too small, however, so the free space is checked first.
        let is_roomy =
            |folder: &&Path| rustix::fs::statvfs(*folder).is_ok_and(|space| space.f_bavail * space.f_frsize > 2 << 30);
        let parent = Some(Path::new("/dev/shm")).filter(is_roomy).map_or_else(std::env::temp_dir, Path::to_owned);
        let folder = tempfile::Builder::new().prefix("decant-lab-").tempdir_in(parent)?.keep();
        let mut command = Command::new("sh");
        command.args(["-c", UNDERTAKER, "sh"]).arg(&folder).process_group(0);
        let undertaker = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Arc::new(Self { folder, undertaker: Mutex::new(undertaker) }))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(self.path(name), contents)?;
        Ok(self.path(name))
    }

    /// Starts `command`, and sends its standard output and standard error to a new log file in the sandbox.
    pub fn spawn(self: &Arc<Self>, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.path(&format!("{name}-{:08x}.log", fastrand::u32(..)));
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        self.tell('+', child.id());
        Ok(Process { child: Mutex::new(child), log, sandbox: self.clone() })
    }

    fn tell(&self, change: char, id: u32) {
        if let Some(input) = &mut self.undertaker.lock().stdin {
            let _ = writeln!(input, "{change} {id}");
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the cleanup script's standard input, which makes the script clean up and exit.
        let _ = self.undertaker.get_mut().wait();
    }
}

/// A child process that is killed when this value is dropped.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    sandbox: Arc<Sandbox>,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        let child = &mut *self.child.lock();
        child.try_wait().ok().flatten().inspect(|_| self.sandbox.tell('-', child.id()))
    }

    pub fn wait(&self) -> Result<ExitStatus> {
        crate::wait::until("a process to end", || Ok(self.exit_status())).with_context(|| self.log())
    }

    pub fn signal(&self, signal: Signal) {
        let child = &mut *self.child.lock();
        // Only a running child is signalled. Once a child has been reaped, its PID may belong to another process.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(rustix::process::Pid::from_child(child), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        self.sandbox.tell('-', child.id());
        let _ = child.wait();
    }
}
