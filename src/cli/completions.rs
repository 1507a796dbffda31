//! `decant completions` prints a shell completion script, which clap generates from the definition of the command line.

use super::{failure::Outcome, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to print the script for
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut command_line: clap::Command) -> Outcome {
        // The generator panics if it writes to a closed pipe, so the script is generated in memory and printed
        // afterwards.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command_line, "decant", &mut script);
        output::print(&String::from_utf8_lossy(&script))
    }
}
