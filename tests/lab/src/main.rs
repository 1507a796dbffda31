//! The lab's commands. The Makefile runs them.

mod demo;
mod playground;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Cli {
    /// The decant binary
    #[arg(long)]
    decant: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Keep a lab running to try things on
    Up,
    /// Show decant at work
    Demo,
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let decant = std::path::absolute(cli.decant)?;
    match cli.command {
        Command::Up => playground::run(&decant),
        Command::Demo => demo::run(&decant),
    }
}
