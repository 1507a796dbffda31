//! Asks the user for confirmation before a command does something that is hard to take back. `decant remove` and
//! `decant drain` use this.

use std::io::IsTerminal;

use super::{
    failure::{Failure, Outcome},
    output,
};
use crate::cluster::off_thread;

/// Succeeds only if the user types yes. `consequence` is one or more full sentences that say what they would agree to.
/// Call this before anything is changed, and only if the command was not given `--yes`.
pub async fn ask(consequence: &str) -> Outcome {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::BadInput(format!(
            "{consequence} There is no terminal to ask on, so add --yes to go on; nothing was changed"
        )));
    }
    // The question goes to standard error, so that it is seen even when the plan is redirected to a file.
    output::note(&format!("{consequence} Type yes to go on."));
    let answer = off_thread(|| std::io::stdin().lines().next()).await.ok().flatten().and_then(Result::ok);
    if answer.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("yes")) {
        Ok(())
    } else {
        Err(Failure::NotDone("the answer was not yes; nothing was changed".to_owned()))
    }
}
