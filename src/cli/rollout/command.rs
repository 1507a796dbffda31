//! Runs the local command that was given to `decant rollout start` for one node, and captures its output. The `worker`
//! module decides when the command is run.

use std::{
    io::{self, BufRead, BufReader, Read},
    process::{Command, ExitStatus, Stdio},
};

use decant_core::text;
use tempfile::NamedTempFile;

use crate::cli::{
    failure::{Failure, Outcome},
    output,
};

/// How much of the end of a command's output is quoted in the failure message.
const LONGEST_QUOTE: usize = 400;

pub struct CommandResult {
    pub status: ExitStatus,
    pub end_of_output: String,
}

/// Fails if the program cannot be found or its output cannot be stored, so that no node is drained for a command that
/// cannot run. A program whose name contains `{}` is not looked up, because that name depends on the node.
pub fn check(command: &[String]) -> Outcome {
    let program = command.first().map_or("", String::as_str);
    let cause = if !program.contains("{}") && which::which(program).is_err() {
        format!("there is no program {:?}", text::shorten(program, 200))
    } else if let Err(error) = NamedTempFile::new() {
        format!("cannot make a file for the command's output ({error}); set TMPDIR to a directory that can be written")
    } else {
        return Ok(());
    };
    Err(Failure::BadInput(format!("{cause}; nothing was changed")))
}

/// Runs the command, blocks until it has exited, and then prints its output with the name of `node` before each line.
///
/// The output goes to a file and not to a pipe. A pipe reaches its end only when every process has closed it, and a
/// command may leave a background process behind, as ssh does with ControlPersist.
pub fn run(node: &str, words: &[String]) -> io::Result<CommandResult> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let file = NamedTempFile::new()?;
    // The file is unlinked at once, so that nothing is left behind if this process is killed.
    let (reader, writer) = (file.reopen()?, file.into_file());
    let status = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .status()?;
    // Only what has been written so far is read, because a background process may keep appending to the file.
    let (length, mut end_of_output) = (reader.metadata().map_or(0, |metadata| metadata.len()), String::new());
    // The command's exit status counts even if its output cannot be read.
    for line in BufReader::new(reader.take(length)).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        output::note(&format!("{node}| {}", line.trim_end_matches('\r')));
        end_of_output = text::end_of(&format!("{end_of_output} {line}"), LONGEST_QUOTE);
    }
    Ok(CommandResult { status, end_of_output })
}
