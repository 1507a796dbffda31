//! Printing.

use std::io::{ErrorKind, Write};

use serde::Serialize;

use super::failure::{Failure, Outcome};

/// A reader that has left is no failure: the job goes on, and the exit status still tells how it went.
pub fn print(text: &str) -> Outcome {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::NotDone(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn yaml(value: &impl Serialize) -> Outcome<String> {
    serde_saphyr::to_string(value).map_err(|error| Failure::NotDone(format!("cannot write YAML: {error}")))
}
