use clap::CommandFactory;

use super::{Cli, failure::Outcome, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "decant", &mut script);
        output::print(&String::from_utf8_lossy(&script))
    }
}
