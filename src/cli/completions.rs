//! `decant completions`.

use super::{failure::Outcome, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut command_line: clap::Command) -> Outcome {
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command_line, "decant", &mut script);
        output::print(&String::from_utf8_lossy(&script))
    }
}
